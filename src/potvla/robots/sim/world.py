"""The physics and its ground truth. Only teachers and scoring may read it; the control loop gets a ``SimRobot``."""

import mujoco
import numpy as np

from potvla.action import Command
from potvla.errors import SafetyStop
from potvla.geometry import Array, make_pose, transform_points
from potvla.observation import SIDES, Side
from potvla.robots.g1.model import description
from potvla.robots.g1.model.constants import CONTROL_PERIOD_S, FINGERS
from potvla.robots.sim import cloth
from potvla.robots.sim.legged_base import LeggedBase
from potvla.robots.sim.partner import Partner
from potvla.robots.sim.planar_base import Base, PlanarBase
from potvla.robots.sim.scene import STICK_PARKED, TIMESTEP, Scene, compile_scene


class World:
    """With ``legs``, ``compensate_sway`` stabilises the hands. Disable it if the commanding side does so."""

    def __init__(self, scene: Scene, legs: bool = False, compensate_sway: bool = True) -> None:
        self.scene = scene
        self.model = compile_scene(scene, legs)
        self.data = mujoco.MjData(self.model)
        self.prop_bodies = [self.model.body(f"prop{i}").id for i in range(len(scene.props))]
        self.flexes = {i: flex for flex, i in enumerate(i for i, p in enumerate(scene.props) if p.shape == "cloth")}
        """Maps the index of each cloth prop to its flex ID."""
        names = [self.model.body(i).name for i in range(self.model.nbody)]
        self.owners = np.array([names.index(n.split("_")[0] if n.startswith("prop") else n) for n in names])
        """For each body, the ID of the prop body that it belongs to, or its own."""
        self._names = names
        self._partner = self._find_partner()
        self.slipping: Side | None = None
        """A hand that opens regardless of its command."""
        self._joints = description.get_qpos_indices(self.model)
        self._speeds = description.get_qvel_indices(self.model)
        start = (self.model, self.data, scene.robot)
        self.base: Base = LeggedBase(*start, compensate_sway) if legs else PlanarBase(*start)
        self._periods = 0
        self.data.qpos[self._joints] = description.make_rest_joints()
        mujoco.mj_forward(self.model, self.data)

    @property
    def time(self) -> float:
        return round(self._periods * CONTROL_PERIOD_S, 6)

    @property
    def joints(self) -> Array:
        return self.data.qpos[self._joints]

    @property
    def joint_speeds(self) -> Array:
        return self.data.qvel[self._speeds]

    @property
    def T_world_base(self) -> Array:
        return self.base.T_world_base

    def get_site_pose(self, name: str) -> Array:
        site = self.data.site(name)
        return make_pose(site.xmat.reshape(3, 3), site.xpos)

    def get_prop_pose(self, prop: int) -> Array:
        if prop in self.flexes:
            return make_pose(np.eye(3), self.cloth_vertices(prop).mean(axis=0))
        item = self.prop_bodies[prop]
        return make_pose(self.data.xmat[item].reshape(3, 3), self.data.xpos[item])

    def cloth_vertices(self, prop: int) -> Array:
        return cloth.get_vertices(self.model, self.data, self.flexes[prop])

    def get_prop_speed(self, prop: int) -> float:
        if prop in self.flexes:
            own = self.owners[self.model.dof_bodyid] == self.prop_bodies[prop]
            return float(np.linalg.norm(self.data.qvel[own].reshape(-1, 3).mean(axis=0)))
        velocity = np.zeros(6)
        mujoco.mj_objectVelocity(self.model, self.data, mujoco.mjtObj.mjOBJ_BODY, self.prop_bodies[prop], velocity, 0)
        return float(np.linalg.norm(velocity[3:]))

    def get_contacts(self, prop: int) -> set[str]:
        """Return the names of the bodies in contact with a prop."""
        contact = self.data.contact
        pairs = self.owners[self.model.geom_bodyid[contact.geom]]
        for index, flex in self.flexes.items():
            pairs[contact.flex == flex] = self.prop_bodies[index]
        others = pairs[:, ::-1][pairs == self.prop_bodies[prop]]
        return {self._names[other] for other in set(others.tolist()) - {self.prop_bodies[prop]}}

    def set_pusher_pose(self, position: Array | None, yaw: float = 0.0) -> None:
        """Place the pusher with its flat side facing ``yaw``, or park it if ``position`` is None."""
        self.data.mocap_pos[0] = STICK_PARKED if position is None else position
        self.data.mocap_quat[0] = (np.cos(yaw / 2), 0, 0, np.sin(yaw / 2))

    def step(self, command: Command, torques: Array | None = None, weight: float = 1.0) -> None:
        """Simulate one control period. Gravity compensation is ideal, unless ``torques`` replace it by ``weight``."""
        control, applied = self.data.ctrl, self.data.qfrc_applied
        self.base.apply_command(command)
        if torques is not None:
            given = self._speeds[: len(torques)]
            applied[given] += weight * (torques - self.data.qfrc_gravcomp[given] - applied[given])
        if self.slipping:
            control[FINGERS[self.slipping]] = description.HAND_OPEN[self.slipping]
        if self._partner:
            targets = self._move_partner(*self._partner)
            control[-len(targets) :] = targets
        mujoco.mj_step(self.model, self.data, round(CONTROL_PERIOD_S / TIMESTEP))
        mujoco.mj_kinematics(self.model, self.data)
        applied[:] = 0.0
        self._periods += 1
        if self.data.time < self.time - TIMESTEP:  # MuJoCo resets itself when it diverges.
            self.data.time = self.time
            raise SafetyStop("the simulation became unstable")

    def _find_partner(self) -> tuple[Partner, int, int] | None:
        """Return the partner, the prop index of its hand, and that of the handed object, which is 0."""
        for index, prop in enumerate(self.scene.props):
            if prop.shape == "partner":
                return Partner(prop.centre, prop.yaw, 10 * sum(prop.colour)), index, 0
        return None

    def _move_partner(self, partner: Partner, hand: int, drink: int) -> Array:
        def touching() -> tuple[bool, bool]:
            names = self.get_contacts(drink)
            return any(name.startswith(SIDES) for name in names), f"prop{hand}" in names

        near_foot = transform_points(
            self.get_prop_pose(drink), np.array([0, 0, 0.03 - self.scene.props[drink].extent[2] / 2])
        )
        return partner.step(self.time, CONTROL_PERIOD_S, near_foot, self.get_prop_speed(drink), touching)
