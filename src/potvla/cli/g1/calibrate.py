import json
from contextlib import closing, nullcontext
from dataclasses import asdict

from potvla.cli.g1.arguments import Calibrate
from potvla.cli.g1.confirmation import hold_arm_control
from potvla.cli.output import CommandResult, print_status, show_progress
from potvla.errors import SafetyStop
from potvla.files import atomic_create
from potvla.observation import Observation
from potvla.robots.g1 import calibrate
from potvla.robots.g1.robot import G1Robot
from potvla.robots.g1.sensors import G1Sensors


def run_command(command: Calibrate) -> CommandResult:
    try:
        with atomic_create(command.out, "choose another --out") as partial:
            frames = _collect_frames(command)
            result = calibrate.solve_camera_pose(
                [view for observation in frames if (view := calibrate.extract_sample(observation))]
            )
            content = {"camera": asdict(frames[0].camera), "T_torso_cam": result.T_torso_cam.round(6).tolist()}
            partial.write_text(json.dumps(content, indent=2))
    except SafetyStop as error:
        return CommandResult({"error": str(error)}, f"stopped: {error}", 1)
    text = f"The residual is {1000 * result.residual:.1f} mm over {result.views} views. Use --calibration {command.out}"
    return CommandResult(content | {"residual": result.residual, "views": result.views, "out": str(command.out)}, text)


def _collect_frames(command: Calibrate) -> list[Observation]:
    with closing(G1Sensors.connect(command.g1)) as sensors:
        robot, frames = G1Robot(sensors), []
        if not command.move:
            print_status(
                "Show the camera the ball in the right hand at many positions and orientations, with a pause at each."
            )
        with (
            hold_arm_control(robot) if command.move else nullcontext(),
            show_progress("views", calibrate.VIEW_COUNT) as advance,
        ):
            for observation in (
                calibrate.collect_samples_moving if command.move else calibrate.collect_samples_passive
            )(robot):
                frames.append(observation)
                advance()
    return frames
