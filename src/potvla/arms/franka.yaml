# The Franka Panda or FR3 with the Franka Hand. The gripper's state and action are the opening width in metres.
chain:
  - {name: joint1, xyz: [0, 0, 0.333]}
  - {name: joint2, rpy: [-1.5707963, 0, 0]}
  - {name: joint3, xyz: [0, -0.316, 0], rpy: [1.5707963, 0, 0]}
  - {name: joint4, xyz: [0.0825, 0, 0], rpy: [1.5707963, 0, 0]}
  - {name: joint5, xyz: [-0.0825, 0.384, 0], rpy: [-1.5707963, 0, 0]}
  - {name: joint6, rpy: [1.5707963, 0, 0]}
  - {name: joint7, xyz: [0.088, 0, 0], rpy: [1.5707963, 0, 0]}
  - {name: hand, type: fixed, xyz: [0, 0, 0.107], rpy: [0, 0, -0.7853982]}
grasp_point_m: [0, 0, 0.1034]
gripper: {name: gripper, open: 0.08, closed: 0, stall_duration_s: 0.4}
