"""Records the example that `potvla verify chip-box-to-basket builtin:example` reads, in the simulator."""

from pathlib import Path

import tyro

from potvla import RecordingWriter
from potvla.bench import scoring
from potvla.bench.task_registry import find_plan
from potvla.bench.trial import Trial, TrialConfig
from potvla.bench.variants import load_variant
from potvla.robots.g1.model.constants import CONTROL_PERIOD_S, FRAME_PERIOD_S
from potvla.robots.g1.model.embodiment import G1Embodiment
from potvla.robots.g1.model.search import SearchMotion
from potvla.runtime.executor import Executor
from potvla.runtime.safety import SafetyLayer

TASK = "chip-box-to-basket"


def record_example(output_directory: Path, /, seed: int = 1, width: int = 192, rest_s: float = 1.4) -> None:
    """``rest_s`` is how long the robot holds still after the run has ended."""
    plan, writer = find_plan(TASK), RecordingWriter(output_directory)
    trial = Trial(TrialConfig(plan, TASK, seed, width=width, every_frame=True))
    safety = SafetyLayer(trial.robot.posture(), G1Embodiment())
    executor = Executor(
        trial.robot,
        load_variant("full").policy,
        trial.monitor,
        safety,
        search=SearchMotion,
        on_frame=lambda frame, _: writer.add(frame),
    )
    executor.run()
    for _ in range(round(rest_s / FRAME_PERIOD_S)):
        for _ in range(round(FRAME_PERIOD_S / CONTROL_PERIOD_S)):
            trial.robot.send(safety.command)
        verdict = trial.monitor.update(trial.robot.observe())
        writer.add(trial.monitor.observation)
        assert verdict.status == "done", verdict.detail
    assert scoring.Scorer(trial.world, plan).evaluate_success(safety.command)


if __name__ == "__main__":
    tyro.cli(record_example)
