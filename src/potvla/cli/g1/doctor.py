from contextlib import closing
from dataclasses import replace

from potvla.cli.g1.arguments import Doctor
from potvla.cli.g1.confirmation import hold_arm_control
from potvla.cli.output import CommandResult, print_status
from potvla.errors import SafetyStop
from potvla.robots.g1.config import G1Config
from potvla.robots.g1.diagnostics import DiagnosticResult, run_diagnostics
from potvla.robots.g1.profile import get_profile_path, load_profile, save_profile
from potvla.robots.g1.profile_measurement import check_free_space, measure_profile
from potvla.robots.g1.robot import G1Robot
from potvla.robots.g1.sensors import G1Sensors

_MARKS = {True: "ok", False: "FAIL", None: "note"}


def run_command(command: Doctor) -> CommandResult:
    if command.move and get_profile_path(command.g1).exists():
        load_profile(command.g1)  # Only a profile may be replaced.
    results = run_diagnostics(command.g1, use_profile=not command.move)
    # The floor's slope needs a calibration, which the measurements do not.
    if command.move and all(result.ok is not False for result in results if result.check != "floor"):
        results = [result for result in results if result.check != "profile"] + _measure_and_save(command.g1)
    lines = [f"{_MARKS[r.ok]:<5}{r.check}: {r.found}" + (f"\n     -> {r.fix}" if r.fix else "") for r in results]
    is_ok = all(result.ok is not False for result in results)
    return CommandResult({"ok": is_ok, "checks": [r._asdict() for r in results]}, "\n".join(lines), int(not is_ok))


def _measure_and_save(config: G1Config) -> list[DiagnosticResult]:
    config = replace(config, left_hand=None, right_hand=None, height_control=False)
    with closing(G1Sensors.connect(config, use_profile=False)) as sensors:
        robot = G1Robot(sensors)
        check_free_space(robot.observe())
        print_status("Each hand moves in front of the camera, then the robot crouches by 4 cm.")
        with hold_arm_control(robot):
            try:
                profile, results = measure_profile(robot)
            except SafetyStop as error:
                return [DiagnosticResult("profile", False, f"stopped: {error}", "clear the fault and retry")]
            save_profile(config, profile)
    return [*results, DiagnosticResult("profile", True, f"stored in {get_profile_path(config)}")]
