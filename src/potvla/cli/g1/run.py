import time
from contextlib import closing, nullcontext
from datetime import datetime
from pathlib import Path

from potvla.action import Command
from potvla.bench.variants import load_variant
from potvla.cli.arguments import Run
from potvla.cli.check import format_subtasks
from potvla.cli.g1.confirmation import confirm_plan, hold_arm_control
from potvla.cli.language_session import LanguageSession
from potvla.cli.output import CommandResult, print_status
from potvla.cli.session import RunSession
from potvla.errors import PotvlaError
from potvla.monitor import Monitor
from potvla.perception.segmenter import Segmenter
from potvla.recording.monitor_config import load_monitor_config
from potvla.robots.g1.connection import require_interface
from potvla.robots.g1.model.constants import ARMS
from potvla.robots.g1.model.embodiment import G1Embodiment
from potvla.robots.g1.model.obstacle_guard import ObstacleGuard
from potvla.robots.g1.model.search import SearchMotion
from potvla.robots.g1.robot import G1Robot
from potvla.robots.g1.sensors import G1Sensors
from potvla.runtime.executor import Executor
from potvla.runtime.safety import SafetyLayer

_PRINT_PERIOD_S = 0.5


def run_command(command: Run) -> CommandResult:
    require_interface(command.g1)
    if not command.policy:
        raise PotvlaError("--policy is required on a robot: the shipped one was trained in simulation alone")
    if command.scene or command.shift or command.legs:
        raise PotvlaError("--scene, --shift and --legs go with --robot sim")
    language = LanguageSession(command, confirm_plan) if command.move else LanguageSession(command)
    config = load_monitor_config(command.config)
    policy, schedule = load_variant(command.variant, command.policy)
    with closing(G1Sensors.connect(command.g1)) as sensors:
        if command.move:
            sensors.check_profile()
        robot = G1Robot(sensors, _DryRunPrinter().print_command)
        plan = language.make_plan(lambda: sensors.observe(robot.posture().joints).color)
        if not language.is_instruction:
            print_status(format_subtasks(plan))
        segmenter, every_frame = _create_segmenter(sensors, command), command.segment == "every-frame"
        monitor = Monitor(plan, segmenter, every_frame=every_frame, background=True, ask=language.ask, config=config)
        session = RunSession(monitor, command.out or Path(f"runs/g1-{datetime.now():%Y%m%d-%H%M%S}"), command.view)
        if not command.move:
            print_status("This is a dry run: nothing is published. --move moves the robot.")
        with session, hold_arm_control(robot) if command.move else nullcontext():
            executor = Executor(
                robot,
                policy,
                monitor,
                SafetyLayer(robot.posture(), G1Embodiment(), ObstacleGuard()),
                search=SearchMotion,
                on_frame=session.add_frame,
                schedule=schedule,
                real_time=True,
                replanner=language.replanner,
            )
            result = session.finish_run(executor.run(), None)
    return result._replace(data=result.data | {"moved": command.move})


def _create_segmenter(sensors: G1Sensors, command: Run) -> Segmenter:
    if sensors.camera.metadata.get("segments") and not command.segmenter_model:
        return sensors.camera
    from potvla.perception.sam import Sam3

    return Sam3(command.segmenter_model)


class _DryRunPrinter:
    def __init__(self) -> None:
        self._next_print_time = 0.0

    def print_command(self, command: Command) -> None:
        if time.monotonic() < self._next_print_time:
            return
        self._next_print_time = time.monotonic() + _PRINT_PERIOD_S
        arms = "; ".join(f"{side} arm {command.joints[indices].round(2).tolist()}" for side, indices in ARMS.items())
        print_status(
            f"would send: walk {command.base_velocity.round(2).tolist()}; height {command.base_height:.2f}; {arms}"
        )
