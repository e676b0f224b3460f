"""The loop against the twin, over DDS on loopback and in real time: successes, the command stream, stops and
calibration.
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tyro
from scipy.spatial.transform import Rotation

from potvla.geometry import invert_pose
from potvla.net.rpc import RpcClient
from potvla.policies.checkpoint import SHIPPED

POTVLA = (sys.executable, "-m", "potvla.cli.main")
TASK = "chip-box-to-basket"
FAULT_THRESHOLDS_S = {
    **dict.fromkeys(("tilt", "button", "stick", "hot-motor", "motor-fault", "hand-error"), 0.0),
    **dict.fromkeys(("locked-waist", "running", "damped", "refusing", "ctrl-c"), 0.0),
    **{"stale-state": 0.15, "stale-hand": 0.3, "unanswered": 0.5, "stale-camera": 0.6, "no-remote": 3.0},
}
DOMAIN = str(20 + os.getpid() % 80)


class TwinClient(NamedTuple):
    call: RpcClient
    options: tuple[str, ...]

    def start_command(self, *arguments: object) -> subprocess.Popen[str]:
        command = [*POTVLA, *map(str, arguments), *self.options, "--json"]
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        return subprocess.Popen(command, text=True, **pipes)

    def start_run(self, output_directory: Path, task: object = TASK) -> subprocess.Popen[str]:
        return self.start_command(
            "run", task, "--robot", "g1", "--policy", SHIPPED, "--move", "--out", output_directory
        )

    def get_velocities(self) -> list[tuple[float, list[float]]]:
        requests = [(t, entry) for t, topic, entry in self.call("log") if topic == "rt/api/sport/request"]
        return [(t, json.loads(parameter)["velocity"]) for t, (api_id, parameter) in requests if api_id == 7105]

    def get_arm_commands(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the time of each arm command, and its 17 targets and weight."""
        times, rows = zip(*[(t, entry) for t, topic, entry in self.call("log") if topic == "rt/arm_sdk"], strict=True)
        return np.array(times), np.array(rows)

    def wait_until_walking(self) -> None:
        deadline = time.monotonic() + 30
        while not any(velocity[0] > 0.3 for _, velocity in self.get_velocities()):
            assert time.monotonic() < deadline, "the robot did not walk within 30 s"
            time.sleep(0.1)


@contextmanager
def start_twin(*arguments: object) -> Iterator[TwinClient]:
    command = [*POTVLA, "g1", "twin", *map(str, arguments), "--domain", DOMAIN, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            match = re.search(r"--interface.*--camera (\S+)\.", line := process.stderr.readline())
            assert match, line + process.stderr.read()
            yield TwinClient(RpcClient(match[1], 15), tuple(match[0][:-1].split()))
        finally:
            process.kill()


def read_result(process: subprocess.Popen[str]) -> dict[str, Any]:
    return json.loads(process.communicate(timeout=300)[0])


def measure_calibration_error(directory: Path, seed: int) -> tuple[float, float, float]:
    """Return the error in metres and degrees, and the residual, for a camera that is moved by 2 cm and 3 degrees."""
    with start_twin("calibration", "--seed", seed, "--width", 320, "--camera-error", 0.02, 3) as robot:
        path = directory / f"calibration-{seed}.json"
        result = read_result(robot.start_command("g1", "calibrate", "--move", "--out", path))
        assert "error" not in result, result
        error = invert_pose(robot.call("truth")["T_torso_cam"]) @ np.array(result["T_torso_cam"])
    angle = np.degrees(Rotation.from_matrix(error[:3, :3]).magnitude())
    return float(np.linalg.norm(error[:3, 3])), float(angle), result["residual"]


def measure_runs(directory: Path, task: str, seeds: range, twin_options: list[str]) -> None:
    success_count, misjudged_count, gaps, steps = 0, 0, [], []
    for seed in seeds:
        with start_twin(task, "--seed", seed, *twin_options) as robot:
            result = read_result(robot.start_run(directory / "run", task))
            assert "error" not in result, result
            is_success, (times, rows) = robot.call("truth")["success"], robot.get_arm_commands()
        print(f"  seed {seed}: {result['status']} ({result['detail']}), success {is_success}, {np.ptp(times):.0f} s")
        success_count += is_success
        misjudged_count += is_success != (result["status"] == "done")
        gaps += np.diff(times).tolist()
        steps.append(np.abs(np.diff(rows[:, :-1], axis=0)).max())
    print(f"{task}: succeeded {success_count}/{len(seeds)}; misjudged {misjudged_count}")
    print(f"{1 / np.mean(gaps):.1f} Hz; longest gap {1000 * max(gaps):.0f} ms; largest joint step {max(steps):.3f} rad")


def measure_stop(directory: Path, fault: str, twin_options: list[str]) -> None:
    with start_twin("grasp-bottle", *twin_options) as robot:
        process = robot.start_run(directory / "run", "grasp-bottle")
        robot.wait_until_walking()
        fault_time = time.time() if fault == "ctrl-c" else robot.call("inject", [fault])
        if fault == "ctrl-c":
            process.send_signal(signal.SIGINT)
        detail, velocities = read_result(process)["detail"], robot.get_velocities()
    last_motion_time = max(t for t, velocity in velocities if any(velocity))
    stop_time = min(t for t, _ in velocities if t > last_motion_time)
    delay_ms = 1000 * (stop_time - fault_time - FAULT_THRESHOLDS_S[fault])
    print(f"{fault}: zero velocity {delay_ms:+.0f} ms from its threshold ({detail})")


def measure_link_loss(directory: Path, twin_options: list[str]) -> None:
    """Drop the link for 80 ms in every 400 ms of a run."""
    with start_twin(TASK, *twin_options) as robot:
        process, loss_count = robot.start_run(directory / "run"), 0
        while not robot.get_velocities() and process.poll() is None:
            time.sleep(0.1)
        while process.poll() is None:
            for faults, duration_s in ((["link-down"], 0.08), ([], 0.32)):
                robot.call("inject", faults)
                time.sleep(duration_s)
            loss_count += 1
        step = np.abs(np.diff(robot.get_arm_commands()[1][:, :-1], axis=0)).max()
    print(f"{loss_count} link losses: largest joint step {step:.3f} rad ({read_result(process)['detail']})")


def main(
    tasks: tuple[str, ...] = (TASK, "fetch-bottle"),
    runs: int = 10,
    calibrations: int = 2,
    seed: int = 0,
    legs: bool = False,
    stops: bool = True,
) -> None:
    twin_options = ["--legs"] * legs
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for task in tasks if runs else ():
            measure_runs(directory, task, range(seed, seed + runs), twin_options)
        if stops:
            for fault in FAULT_THRESHOLDS_S:
                measure_stop(directory, fault, ["--seed", str(seed), *twin_options])
            measure_link_loss(directory, ["--seed", str(seed), *twin_options])
        for calibration_seed in range(seed, seed + calibrations):
            metres, degrees, residual = measure_calibration_error(directory, calibration_seed)
            print(f"calibration error {1000 * metres:.1f} mm, {degrees:.2f} degrees; residual {1000 * residual:.1f} mm")


if __name__ == "__main__":
    tyro.cli(main)
