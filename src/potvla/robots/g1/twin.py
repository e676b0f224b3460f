"""A simulated G1 that serves the robot's DDS topics and camera."""

import json
import struct
import time
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from typing import Any

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from potvla.action import Command
from potvla.errors import PotvlaError
from potvla.files import describe_unknown
from potvla.geometry import Array, get_planar_coordinates, invert_pose, make_planar_pose
from potvla.net.rpc import Endpoints
from potvla.observation import SIDES
from potvla.robots.g1 import messages, twin_faults
from potvla.robots.g1.camera_server import Capture, FrameBuffer
from potvla.robots.g1.command_subscriber import CLIENT_TOPICS, CommandSubscriber
from potvla.robots.g1.config import G1Config
from potvla.robots.g1.connection import is_loopback, open_connection
from potvla.robots.g1.model import description
from potvla.robots.g1.model.constants import CONTROL_PERIOD_S, STANDING_HEIGHT
from potvla.robots.g1.model.kinematics import get_kinematics
from potvla.robots.g1.profile import INDEX_FIRST, MIDDLE_FIRST, RobotProfile, get_finger_indices
from potvla.robots.g1.state import UPPER, Clock
from potvla.robots.sim import sensor_noise
from potvla.robots.sim.camera import RayCamera
from potvla.robots.sim.robot import find_masks
from potvla.robots.sim.world import World

_PERIODS_PER_FRAME, _PERIODS_PER_CONTROLLER_COMMAND = 3, 10
_WALKING_LAG_S, _STICK_SPEED_M_S, _SATURATED_HEIGHT_M = 0.1, 0.4, 0.62
_REQUEST_REJECTED, _STATE_UNAVAILABLE = 3205, 7301
_TOPICS = (messages.STATE, messages.ODOMETRY, messages.MODE, messages.RESPONSES, messages.WHOLE_BODY)
_SILENCED_TOPICS = {
    "stale-state": messages.STATE,
    "no-odometry": messages.ODOMETRY,
    "stale-hand": messages.HAND_STATES["right"],
}


class Twin:
    """``T_nominal_cam`` is the colour camera's offset from its nominal mounting."""

    def __init__(
        self,
        world: World,
        config: G1Config,
        rng: np.random.Generator,
        width: int,
        T_nominal_cam: Array,
        clock: Clock = time,
    ) -> None:
        if config.interface and not is_loopback(config.interface):
            raise PotvlaError(f"--interface {config.interface}: the twin runs on loopback only, never beside a robot")
        self.world, self._config, self._rng, self._clock = world, config, rng, clock
        self._T_depth_cam = description.T_DEPTH_COLOR @ T_nominal_cam
        self._connection, self._frames = open_connection(config), FrameBuffer()
        self._subscriber = CommandSubscriber(self._connection, {}, clock.monotonic, CLIENT_TOPICS, queue=True)
        self._camera, self._odometry = RayCamera(world, width), sensor_noise.Odometry(world.T_world_base, rng)
        self.default_command = self.command = Command(world.joints, np.zeros(3), STANDING_HEIGHT)
        """The command of the robot's own controller, and the command in effect."""
        self.log: deque[list[Any]] = deque(maxlen=40_000)
        """The time, topic and content of each received message. The time is the sender's ``time.time``."""
        self._body_images: dict[int, Array] = {}
        self._undelivered_messages: dict[str, Any] = {}
        self._low_state, self._odometry_message = messages.LowState(), messages.Odometry()
        self._controller_command, self._deadline = messages.LowCommand(), clock.monotonic()
        self.set_faults(())
        for topic in (*_TOPICS, *messages.HAND_STATES.values()):
            self._connection.create_publisher(topic)

    @property
    def endpoints(self) -> Endpoints:
        """The camera endpoints, plus fault injection and the command log for tests."""
        return {
            **self._frames.endpoints,
            "ping": self._get_metadata,
            "segment": self._segment_frame,
            "inject": self.set_faults,
            "log": lambda _: list(self.log),
        }

    @property
    def T_torso_cam(self) -> Array:
        torso, camera = get_kinematics().compute_frame_poses(description.make_rest_joints(), 0.0, "torso", "camera")
        return invert_pose(torso) @ camera @ self._T_depth_cam

    def set_faults(self, names: Iterable[str] | None) -> float:
        """Replace the active faults, and return the current ``time.time``."""
        for name in set(names or ()) - set(twin_faults.FAULTS):
            raise PotvlaError(describe_unknown("fault", name, twin_faults.FAULTS))
        self.faults = set(names or ())
        self.profile = RobotProfile(
            interface=str(self._config.interface),
            machine_type=self._select_by_fault(twin_faults.MACHINE_TYPES, 5),
            height_response=self._select_by_fault(twin_faults.HEIGHT_RESPONSES, "metres"),
            **{
                f"{side}_hand": self._select_by_fault({f"{side}-index-first": INDEX_FIRST}, MIDDLE_FIRST)
                for side in SIDES
            },
        )
        self._subscriber.finger_indices = get_finger_indices(self._config, self.profile)
        return time.time()

    def step_in_real_time(self) -> None:
        self.step_physics()
        self._deadline = max(self._deadline + CONTROL_PERIOD_S, self._clock.monotonic() - 2 * CONTROL_PERIOD_S)
        self._clock.sleep(max(self._deadline - self._clock.monotonic(), 0.0))
        timestamp = self._clock.monotonic()
        self.publish_state()
        if self._is_period_multiple(_PERIODS_PER_FRAME) and self.has_camera:
            capture, body_image = self.render_capture(timestamp)
            number = self._frames.store_capture(capture)
            self._body_images = dict([*self._body_images.items(), (number, body_image)][-100:])

    @property
    def has_camera(self) -> bool:
        return self.faults.isdisjoint(("stale-camera", "link-down"))

    def render_capture(self, timestamp: float) -> tuple[Capture, Array]:
        """Return a frame and its image of body IDs."""
        frame = self._camera.render_frame(self.world.get_site_pose("camera") @ self._T_depth_cam)
        depth = sensor_noise.add_depth_noise(frame.depth, self._camera.camera, self._rng)
        return Capture(asdict(self._camera.camera), frame.color, depth, timestamp), frame.bodies

    def step_physics(self) -> None:
        """Apply the received commands, and simulate one control period."""
        subscriber, received = self._subscriber, self._subscriber.take_messages()
        if "link-down" in self.faults:
            self._undelivered_messages.update(received)  # A DDS writer retransmits its last message.
        else:
            for topic, message in (*self._undelivered_messages.items(), *received):
                self._handle_message(topic, message)
            self._undelivered_messages.clear()
        remote_velocity = np.array([_STICK_SPEED_M_S * ("stick" in self.faults), 0.0, 0.0])
        command = subscriber.get_command(replace(self.default_command, base_velocity=remote_velocity))
        velocity, height = self.command.base_velocity, command.base_height
        steady_velocity = twin_faults.compute_walking_response(command.base_velocity)
        velocity = velocity + CONTROL_PERIOD_S / _WALKING_LAG_S * (steady_velocity - velocity)
        if self.profile.height_response != "metres" and height != STANDING_HEIGHT:
            height = STANDING_HEIGHT if self.profile.height_response == "ignored" else _SATURATED_HEIGHT_M
        self.command = Command(command.joints, velocity.round(5), height)
        self.world.step(self.command, subscriber.torques, subscriber.weight)

    def publish_state(self) -> None:
        if "link-down" in self.faults:
            return
        world, state, odometry, faults = self.world, self._low_state, self._odometry_message, self.faults
        joint_states = list(zip(world.joints.tolist(), world.joint_speeds.tolist(), strict=True))
        leg_states = [(angle, 0.0) for angle in world.base.leg_angles.tolist()]
        for motor, (angle, speed) in zip(state.motor_state, leg_states + joint_states[UPPER], strict=False):
            motor.q, motor.dq = angle, speed
            motor.temperature = [40, 125 if "hot-motor" in faults else 45]
        state.motor_state[18].motorstate = 0x1 * ("motor-fault" in faults)
        T_world_pelvis = world.T_world_base @ world.base.T_base_pelvis
        T_odometry_base = self._odometry.read_pose(make_planar_pose(*get_planar_coordinates(T_world_pelvis)))
        yaw = get_planar_coordinates(T_odometry_base)[2]
        _, pitch, roll = Rotation.from_matrix(T_world_pelvis[:3, :3]).as_euler("ZYX")
        rotation = Rotation.from_euler("ZYX", (yaw, pitch + 0.4 * ("tilt" in faults), roll))
        state.imu_state.quaternion = rotation.as_quat(scalar_first=True).tolist()
        state.tick, state.mode_machine = round(1000 * world.time), self.profile.machine_type
        # The header, the buttons, and the axes lx, rx, ry, L2 and ly.
        remote = struct.pack("<2sH5f16x", b"\x55\x51", 0x200 * ("button" in faults), 0, 0, 0, 0, "stick" in faults)
        state.wireless_remote = list(bytes(40) if "no-remote" in faults else remote)
        odometry.position, odometry.imu_state.rpy = T_odometry_base[:3, 3].tolist(), [0.0, 0.0, yaw]
        outgoing = {messages.STATE: state, messages.ODOMETRY: odometry, messages.MODE: messages.Mode(self._get_mode())}
        for side, indices in self._subscriber.finger_indices.items():
            motors, error = [messages.MotorState(1, *joint_states[i]) for i in indices], int("hand-error" in faults)
            outgoing[messages.HAND_STATES[side]] = messages.HandState(motors, error=[error, 0])
        if self._is_period_multiple(_PERIODS_PER_CONTROLLER_COMMAND):
            outgoing[messages.WHOLE_BODY] = self._update_controller_command()
        for topic in outgoing.keys() - {_SILENCED_TOPICS.get(fault) for fault in faults}:
            self._connection.publish_message(topic, outgoing[topic])

    def _handle_message(self, topic: str, message: Any) -> None:
        content: Any = None
        if topic == messages.REQUESTS:
            content = [message.header.identity.api_id, message.parameter]
            self._reply_to_request(message)
        elif topic == messages.ARMS:
            content = [motor.q for motor in message.motor_cmd[messages.UPPER_SLOTS.start : messages.WEIGHT_SLOT + 1]]
        self._subscriber.apply_message(topic, message)
        self.log.append([message.sample_info.source_timestamp / 1e9, topic, content])

    def _reply_to_request(self, request: Any) -> None:
        reply = messages.Response(data=json.dumps({"data": self._get_mode()}))
        reply.header.identity, reply.header.status.code = request.header.identity, 0
        if "refusing" in self.faults:
            reply.header.status.code = _REQUEST_REJECTED
        elif "height-refused" in self.faults and request.header.identity.api_id == messages.SET_HEIGHT:
            reply.header.status.code = _STATE_UNAVAILABLE
        if "unanswered" not in self.faults:
            self._connection.publish_message(messages.RESPONSES, reply)

    def _update_controller_command(self) -> Any:
        """Return the ``rt/lowcmd`` message with the controller's own arm posture."""
        command = self._controller_command
        for motor, angle in zip(command.motor_cmd[messages.UPPER_SLOTS], self.default_command.joints, strict=False):
            motor.q, motor.kp = float(angle), 40.0
        command.crc = messages.compute_crc(command)
        return command

    def _get_mode(self) -> int:
        return self._select_by_fault(twin_faults.MODES, messages.WALK_MODE)

    def _select_by_fault(self, values: Mapping[str, Any], default: Any) -> Any:
        return next((value for fault, value in values.items() if fault in self.faults), default)

    def _is_period_multiple(self, period_count: int) -> bool:
        return round(self.world.time / CONTROL_PERIOD_S) % period_count == 0

    def _get_metadata(self, _: Any) -> dict[str, Any]:
        profile = None if "no-profile" in self.faults else self.profile.model_dump()
        return {"clock": time.time(), "segments": True, "profile": profile}

    def _segment_frame(self, request: dict[str, Any]) -> list[Any]:
        detections = find_masks(self.world, self._body_images[request["number"]], request["queries"], self._rng)
        return [(detection.query, detection.mask, detection.score) for detection in detections]


def hold_ball(twin: Twin) -> None:
    """Close the right hand on the scene's first prop, for ``g1 calibrate``."""
    world, joints = twin.world, twin.default_command.joints.copy()
    joints[-7:] = description.HAND_CLOSED["right"]
    twin.default_command = Command(joints, np.zeros(3), STANDING_HEIGHT)
    world.data.qpos[description.get_qpos_indices(world.model)[-7:]] = description.HAND_OPEN["right"] + 0.72 * (
        joints[-7:] - description.HAND_OPEN["right"]
    )
    position = world.model.jnt_qposadr[world.model.body("prop0").jntadr[0]]
    world.data.qpos[position : position + 3] = world.get_site_pose("right_hand")[:3, 3]
    mujoco.mj_forward(world.model, world.data)
