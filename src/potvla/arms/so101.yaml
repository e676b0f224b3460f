# The SO-101 with LeRobot's so101_follower and its default use_degrees=true.
# The joint origins are those of TheRobotStudio's so101_new_calib.urdf, up to gripper_frame_link.
angle_unit: deg
chain:
  - {name: shoulder_pan, xyz: [0.0388353, 0, 0.0624], rpy: [3.14159, 0, -3.14159]}
  - {name: shoulder_lift, xyz: [-0.0303992, -0.0182778, -0.0542], rpy: [-1.5708, -1.5708, 0]}
  - {name: elbow_flex, xyz: [-0.11257, -0.028, 0], rpy: [0, 0, 1.5708]}
  - {name: wrist_flex, xyz: [-0.1349, 0.0052, 0], rpy: [0, 0, -1.5708]}
  - {name: wrist_roll, xyz: [0, -0.0611, 0.0181], rpy: [1.5708, 0.0486795, 3.14159]}
  - {name: gripper_frame, type: fixed, xyz: [-0.0079, -0.000218, -0.0981274], rpy: [0, 3.14159, 0]}
# The chain ends at the fixed jaw's tip. An object sits beside it, towards the moving jaw.
grasp_point_m: [-0.012, 0, -0.01]
gripper: {name: gripper, open: 100, closed: 0}
