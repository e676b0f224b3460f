"""Combines the robot's state and camera frames into observations, without publishing."""

from contextlib import ExitStack, closing
from typing import Self

from potvla.geometry import Array
from potvla.observation import Observation
from potvla.recording.calibration import read_calibration
from potvla.robots.g1.camera import CameraClient
from potvla.robots.g1.config import G1Config
from potvla.robots.g1.connection import is_loopback, open_connection
from potvla.robots.g1.model.grasp_detection import GraspDetector
from potvla.robots.g1.model.kinematics import get_kinematics, set_wrist_extension
from potvla.robots.g1.profile import RobotProfile, check_profile, get_finger_indices, load_profile
from potvla.robots.g1.safety_checks import WRIST_EXTENSIONS_M
from potvla.robots.g1.state import StateSubscriber


class G1Sensors:
    def __init__(
        self, config: G1Config, subscriber: StateSubscriber, camera: CameraClient, profile: RobotProfile | None
    ) -> None:
        self.config, self.subscriber, self.camera, self.profile = config, subscriber, camera, profile
        calibration = config.calibration and read_calibration(config.calibration, required_field="T_torso_cam")
        self.T_torso_cam = calibration.T_torso_cam if calibration else None
        self._grasp_detector = GraspDetector()
        set_wrist_extension(WRIST_EXTENSIONS_M.get(subscriber.low_state.mode_machine, 0.0))

    @classmethod
    def connect(cls, config: G1Config, use_profile: bool = True) -> Self:
        connection = open_connection(config)
        with ExitStack() as cleanup:
            camera = cleanup.enter_context(closing(CameraClient(config.camera)))
            reported = camera.metadata.get("profile") if is_loopback(config.interface) else None
            profile = load_profile(config, reported) if use_profile else None
            subscriber = cleanup.enter_context(
                closing(StateSubscriber(connection, get_finger_indices(config, profile)))
            )
            subscriber.start_polling()
            sensors = cls(config, subscriber, camera, profile)
            cleanup.pop_all()
        return sensors

    def check_profile(self) -> None:
        check_profile(self.config, self.profile, self.subscriber.low_state.mode_machine)

    def observe(self, commanded: Array) -> Observation:
        """Return the latest frame with the state nearest its timestamp. ``commanded`` is the last joint command."""
        frame = self.camera.take_frame()
        state = self.subscriber.get_nearest_state(frame.t)
        return Observation(
            frame.t,
            frame.camera,
            *frame.decode_images(),
            T_base_cam=state.T_base_pelvis @ get_kinematics().compute_camera_pose(state.joints, 0.0, self.T_torso_cam),
            T_world_base=state.T_world_base,
            hands=self._grasp_detector.detect_grasps(state.T_base_pelvis, commanded, state.joints, state.speeds),
            joints=state.joints,
            t_pose=state.t,
        )

    def close(self) -> None:
        self.subscriber.close()
        self.camera.close()
