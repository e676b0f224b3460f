"""The Python calls of ``cli_latency.py``. Each runs in a process of its own, so that its peak memory is its own."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import inputs
import plain
import scenes
import speed

import potvla

Timing = dict[str, Any]
_REPEATS = 40


def medians[Item](items: Iterable[Item], *functions: Callable[[Item], object]) -> list[float]:
    """Seconds a call. The functions take turns, so that a change of load falls on all alike."""
    times = [[speed.measure_milliseconds(function, item) / 1000 for function in functions] for item in items]
    return [median(column) for column in zip(*times, strict=True)]


def load_plan(path: str) -> Timing:
    return {"seconds": medians([path] * 9, potvla.load_plan)[0]}


def open_recording(directory: str) -> Timing:
    return {"seconds": medians([directory] * 3, potvla.read_recording)[0]}


def read_frame(directory: str) -> Timing:
    return {"seconds": medians(range(_REPEATS), potvla.read_recording(directory).__getitem__)[0]}


def write_frame(directory: str, zoom: int) -> Timing:
    return {"seconds": medians(scenes.live(inputs.frame(zoom=zoom), 10), potvla.RecordingWriter(directory).add)[0]}


def refresh(objects: int, zoom: int) -> Timing:
    frame = inputs.frame(objects, zoom)
    queries = [found.query for found in frame.detections]
    ours, theirs = medians(
        scenes.live(frame, 20), speed.create_updater(frame), lambda live: plain.refresh(live, queries)
    )
    return {"seconds": ours, "baseline": theirs}


def rebind(objects: int) -> Timing:
    monitor, frames, times = potvla.Monitor(inputs.plan(objects)), scenes.live(inputs.frame(objects), 10), []
    for frame in frames:
        monitor.update(frame)
        times.append(speed.measure_milliseconds(lambda: (monitor.forget("thing 0"), monitor.bind("thing 0", 0))) / 1000)
    return {"seconds": median(times)}


def report(minutes: int) -> Timing:
    """The page alone, from verdicts made beforehand. The status changes every second."""
    from potvla.report.page import Report
    from potvla.supervisor.verdict import Status

    monitor = potvla.Monitor(inputs.plan())
    judged = [
        (observation, monitor.update(observation)) for observation in scenes.live(inputs.frame(), inputs.DISTINCT)
    ]
    page, began = Report(monitor.plan), time.perf_counter()
    for index in range(60 * minutes * inputs.RATE):
        observation, verdict = judged[index % len(judged)]
        status = (Status.IN_PROGRESS, Status.UNCERTAIN)[index // inputs.RATE % 2]
        page.add_frame(observation, replace(verdict, t=index / inputs.RATE, status=status))
    size = len(page.render_html(verdict.status, verdict.detail).encode())
    return {"seconds": time.perf_counter() - began, "note": f"{size / 1e6:.1f} MB page"}


def round_trip(zoom: int) -> Timing:
    """To ``potvla serve`` in another process and back, less the same request to the same policy in this one."""
    from potvla.bench.task_registry import find_plan
    from potvla.bench.trial import Trial, TrialConfig
    from potvla.policies.onnx_policy import OnnxPolicy
    from potvla.policies.remote.clients import connect_policy
    from potvla.robots.g1.model.embodiment import G1Embodiment
    from potvla.runtime.protocols import PolicyRequest

    trial = Trial(TrialConfig(find_plan("chip-box-to-basket"), "chip-box-to-basket", 0))
    monitor, sensed = trial.monitor, trial.robot.observe()
    monitor.update(sensed)
    observation = replace(inputs.frame(zoom=zoom), joints=sensed.joints, hands=sensed.hands)
    request = PolicyRequest(
        observation,
        trial.robot.posture(),
        monitor.plan,
        monitor.subtask,
        monitor.tokens(),
        monitor.snapshot,
        G1Embodiment(),
    )
    command = [Path(sys.executable).with_name("potvla"), "serve", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(word for line in server.stderr for word in line.split() if word.startswith("groot://"))
            served, local = medians(
                [request] * 2 * _REPEATS, connect_policy(url.rstrip(".")).predict_chunk, OnnxPolicy().predict_chunk
            )
        finally:
            server.terminate()
    return {"seconds": served - local, "note": f"the policy: {1000 * local:.1f} ms"}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
