"""``potvla verify TASK DATASET``: a verdict for each episode of a LeRobot data set."""

import json
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from potvla.cli.arguments import Verify
from potvla.cli.dataset_jobs import segment_episodes, select_plans
from potvla.cli.models import open_model
from potvla.cli.options import LanguageOptions
from potvla.cli.output import CommandResult, format_table, show_progress
from potvla.data import labels
from potvla.data.annotate import AnnotationJob, load_masks, make_jobs, replay_episode
from potvla.data.labels import EpisodeLabels, FrameLabel
from potvla.data.observations import CalibratedDataset
from potvla.data.sidecar import get_default_directory
from potvla.files import lock_directory, open_output_directory, write_atomic
from potvla.language.questions import asker
from potvla.monitor import Monitor
from potvla.recording.monitor_config import load_monitor_config
from potvla.report.episodes import EPISODE_REPORTS, get_episode_report_name, render_episode_index, summarize_episode
from potvla.report.output_directory import REPORT
from potvla.report.page import Report
from potvla.supervisor.verdict import Status
from potvla.workers import run_all


def verify_dataset(command: Verify) -> CommandResult:
    root = command.recording
    source, config = CalibratedDataset(root, command.calibration), load_monitor_config(command.config)
    config = replace(config, noise_free_depth=config.noise_free_depth or command.noise_free_depth)
    segmenter = "sam3" if command.segmenter == "cached" else command.segmenter
    plans = select_plans(source.dataset, command.task)
    jobs = make_jobs(source, plans, get_default_directory(root), config, command.model, segmenter)
    language_options = LanguageOptions(endpoint=command.endpoint, model=command.ask_model)
    open_model(language_options, "--endpoint and --ask-model go together")
    with ExitStack() as stack:
        if command.write_scores or command.write_subtasks:
            stack.enter_context(lock_directory(root))
        labels.check_writable(source.dataset, bool(command.write_scores), command.write_subtasks)
        output = command.out and stack.enter_context(open_output_directory(command.out, REPORT, EPISODE_REPORTS))
        segment_episodes(jobs)
        verify_job = partial(_verify_episode, language_options, output.staging_path if output else None)
        summaries, episode_labels = [], []
        with show_progress("verifying", len(jobs)) as advance:
            for summary, frames in map(verify_job, jobs) if len(jobs) == 1 else run_all(verify_job, jobs):
                summaries.append(summary)
                episode_labels.append(frames)
                advance()
        if output:
            output.write_file(REPORT, render_episode_index(root.resolve().name, summaries))
        if command.write_scores:
            labels.write_scores(source.dataset, command.write_scores, episode_labels)
        if command.write_subtasks:
            labels.write_subtasks(source.dataset, episode_labels)
    return _make_result(summaries)


def _verify_episode(
    language_options: LanguageOptions, report_directory: Path | None, job: AnnotationJob
) -> tuple[dict[str, Any], EpisodeLabels]:
    plan, model = job.plan, open_model(language_options)
    monitor = Monitor(plan, ask=asker(model) if model else None, config=job.config)
    report, frames, retry_count = Report(plan), [], 0
    for observation, verdict in replay_episode(job, load_masks(job)[0], monitor):
        finished_count = len(plan.subtasks) if verdict.status is Status.DONE else plan.subtasks.index(monitor.subtask)
        progress = finished_count / len(plan.subtasks)
        frames.append(FrameLabel(verdict.status, plan.build_prompt(monitor.subtask), progress))
        retry_count += verdict.recovery == "retry"
        if report_directory:
            report.add_frame(observation, verdict)
    summary = summarize_episode(job.episode.index, verdict, retry_count)
    if report_directory and verdict.status is not Status.DONE:
        summary["report"] = name = get_episode_report_name(job.episode.index)
        write_atomic(report_directory / name, report.render_html(verdict.status, verdict.detail).encode())
    return summary, EpisodeLabels(job.episode, frames)


def _make_result(summaries: list[dict[str, Any]]) -> CommandResult:
    excluded = [summary["episode_index"] for summary in summaries if summary["status"] != Status.DONE]
    title = f"{len(summaries) - len(excluded)} of {len(summaries)} episodes are done"
    rows = [[summary[key] for key in ("episode_index", "status", "detail")] for summary in summaries]
    text = format_table(title, ("episode", "status", "detail"), rows)
    if excluded:
        text += f"\nTo train without the others: --dataset.exclude_episodes='{json.dumps(excluded)}'"
    return CommandResult({"episodes": summaries, "exclude_episodes": excluded}, text, int(bool(excluded)))
