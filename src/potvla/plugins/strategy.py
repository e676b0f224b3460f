"""``lerobot-rollout --strategy.type=potvla``: LeRobot's episodic strategy, with verification and recovery."""

import json
import logging
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from lerobot.configs import parser
from lerobot.rollout import RolloutStrategyConfig
from lerobot.rollout.configs import EpisodicStrategyConfig
from lerobot.rollout.strategies import EpisodicStrategy
from lerobot.utils.constants import ACTION, OBS_STR
from lerobot.utils.cycle_timer import CycleTimer
from lerobot.utils.feature_utils import build_dataset_frame

from potvla.data.episode import STATE
from potvla.data.monitor_setup import parse_setup
from potvla.files import write_atomic
from potvla.plugins.episode_control import EpisodeController
from potvla.plugins.live_monitor import LiveMonitor, override_setup, select_image_keys
from potvla.plugins.token_step import ObjectTokenStep
from potvla.report.episodes import get_episode_report_name, render_episode_index, summarize_episode
from potvla.report.output_directory import REPORT
from potvla.report.page import Report
from potvla.supervisor.verdict import Status

SUCCESS, RESULTS = "next.success", "results.json"
_logger = logging.getLogger(__name__)


@RolloutStrategyConfig.register_subclass("potvla")
@dataclass
class VerifiedStrategyConfig(EpisodicStrategyConfig):
    """Ends each episode when its task is verified as done or has failed, and retries after a failure."""

    dataset_mode: ClassVar[str] = "optional"

    # By default, each of these five is what a token policy was trained with.
    task_file: str | None = None
    calibration: str | None = None
    segmenter: str | None = None
    segmenter_model: str | None = None
    monitor_config: str | None = None
    # Instructs the policy with the active subtask. By default, only if no task text is given.
    subtask_instructions: bool | None = None
    # Before a retry, an empty hand takes this long to return to its initial pose. With 0 it stays.
    return_duration_s: float = 1.5
    # Each rollout adds a subdirectory with its reports.
    output_directory: str = "runs/rollouts"

    def extra_dataset_features(self) -> dict[str, dict]:
        return {SUCCESS: {"dtype": "bool", "shape": (1,), "names": None}}


class VerifiedStrategy(EpisodicStrategy):
    config: VerifiedStrategyConfig

    def setup(self, ctx: Any) -> None:
        config, rollout_config, features = self.config, ctx.runtime.cfg, ctx.data.dataset_features
        if rollout_config.dataset and parser.parse_arg("dataset.push_to_hub") is None:
            rollout_config.dataset.push_to_hub = False  # LeRobot's default uploads the episodes.
        steps = ctx.policy.preprocessor.steps if ctx.policy.preprocessor else ()
        self._token_step = next((step for step in steps if isinstance(step, ObjectTokenStep)), None)
        self._setup = override_setup(
            parse_setup(self._token_step.setup if self._token_step else None),
            config.task_file, config.calibration, config.segmenter, config.segmenter_model, config.monitor_config,
        )  # fmt: skip
        images = {key: entry["shape"][2] for key, entry in features.items() if entry["dtype"] in ("image", "video")}
        self._image_keys = select_image_keys(self._setup, images)
        self._create_monitor(ctx)  # An error is raised, and the segmenter is loaded, before the robot moves.
        self._directory = Path(config.output_directory, time.strftime("%Y%m%d-%H%M%S"))
        self._directory.mkdir(parents=True)
        self._summaries: dict[int, dict[str, Any]] = {}
        super().setup(ctx) if ctx.data.dataset is not None else self._init_engine(ctx)

    def run(self, ctx: Any) -> None:
        """Without a data set, run one episode."""
        if ctx.data.dataset is not None:
            return super().run(ctx)
        config, robot = ctx.runtime.cfg, ctx.hardware.robot_wrapper
        timer = CycleTimer(config.fps, config.interpolation_multiplier)
        self._start_episode(robot, timer)
        self._policy_loop(ctx, robot, {"exit_early": False}, {}, timer, config.duration or np.inf, None)

    def _create_monitor(self, ctx: Any) -> LiveMonitor:
        state_names, action_names = ctx.data.dataset_features[STATE]["names"], ctx.data.ordered_action_keys
        return LiveMonitor(self._setup, ctx.runtime.cfg.task, state_names, action_names, background=True)

    def _policy_loop(
        self, ctx: Any, robot: Any, events: dict, features: dict, timer: Any, control_time_s: float, dataset: Any
    ) -> None:
        """Run one episode. Its clock counts ticks, as the recorded timestamps do."""
        config, live = ctx.runtime.cfg, self._create_monitor(ctx)
        plan, task = live.monitor.plan, config.task or live.monitor.plan.instruction
        uses_subtasks = (
            not config.task if self.config.subtask_instructions is None else self.config.subtask_instructions
        )
        controller = EpisodeController(self, ctx, timer, live.monitor, self.config.return_duration_s)
        report, verdict, frame_count = Report(plan), None, 0
        try:
            while controller.is_running and frame_count < control_time_s * config.fps and not events["exit_early"]:
                if (observation := controller.observe()) is None:
                    continue
                frame = build_dataset_frame(ctx.data.dataset_features, observation, prefix=OBS_STR)
                color, depth = (frame[key] for key in self._image_keys)
                verdict = live.update(
                    frame_count / config.fps, color, depth, frame[STATE], controller.get_last_action()
                )
                if self._token_step:
                    self._token_step.external_tokens = live.monitor.tokens()
                self._require_engine().set_task(plan.build_prompt(live.monitor.subtask) if uses_subtasks else task)
                action = controller.act(verdict)
                assert live.monitor.observation
                report.add_frame(live.monitor.observation, verdict)
                if dataset is not None:
                    is_success = np.array([verdict.status is Status.DONE])
                    action_frame = build_dataset_frame(features, action, prefix=ACTION)
                    dataset.add_frame(frame | action_frame | {SUCCESS: is_success, "task": task})
                frame_count += 1
        finally:
            events["exit_early"] = False
            controller.stop()
            if self._token_step:
                self._token_step.external_tokens = None
            if verdict:
                summary = summarize_episode(
                    dataset.num_episodes if dataset is not None else 0, verdict, controller.retry_count
                )
                self._write_reports(summary, report.render_html(verdict.status, verdict.detail))

    def _write_reports(self, summary: dict[str, Any], html: str) -> None:
        """An episode that is recorded again replaces its report."""
        name = get_episode_report_name(summary["episode_index"])
        self._summaries[summary["episode_index"]] = summary | {"report": name}
        summaries = list(self._summaries.values())
        write_atomic(self._directory / name, html.encode())
        write_atomic(self._directory / REPORT, render_episode_index("Rollout", summaries).encode())
        write_atomic(self._directory / RESULTS, json.dumps({"episodes": summaries}, indent=2).encode())
        _logger.info("%s: %s. See %s", summary["status"], summary["detail"], self._directory / name)
