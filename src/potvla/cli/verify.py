from contextlib import nullcontext
from dataclasses import replace

from potvla.bench.task_registry import find_plan, resolve_recording_path
from potvla.cli import segmentation
from potvla.cli.arguments import Verify
from potvla.cli.models import open_model
from potvla.cli.options import LanguageOptions
from potvla.cli.output import CommandResult
from potvla.cli.replay import iter_verdicts
from potvla.cli.status_printer import StatusPrinter
from potvla.errors import PotvlaError, needs_extra
from potvla.files import OutputDirectory, open_output_directory
from potvla.language.questions import asker
from potvla.monitor import Monitor
from potvla.recording.monitor_config import load_monitor_config
from potvla.recording.reader import read_recording
from potvla.report.output_directory import REPORT
from potvla.report.page import Report
from potvla.supervisor.verdict import Status


def run_command(command: Verify) -> CommandResult:
    if (command.recording / "meta/info.json").exists():
        if command.segment or command.detector_model:
            raise PotvlaError("--segment and --detector-model require a recording, not a LeRobot data set")
        with needs_extra("data"):
            from potvla.cli.verify_dataset import verify_dataset

        return verify_dataset(command)
    if command.calibration or command.write_scores or command.write_subtasks:
        raise PotvlaError("--calibration, --write-scores and --write-subtasks require a LeRobot data set")
    entries = [REPORT] if command.segmenter == "cached" else [REPORT, segmentation.SEGMENTED]
    with open_output_directory(command.out, *entries) if command.out else nullcontext() as output:
        return _verify_recording(command, output)


def _verify_recording(command: Verify, output: OutputDirectory | None) -> CommandResult:
    plan, cached = find_plan(command.task), command.segmenter == "cached"
    path = segmentation.resolve_segmented_path(resolve_recording_path(command.recording))
    recording = read_recording(path, masks=cached)
    config = load_monitor_config(command.config, recording.directory)
    if command.noise_free_depth:
        config = replace(config, noise_free_depth=True)
    options = LanguageOptions(endpoint=command.endpoint, model=command.ask_model)
    model = open_model(options, "--endpoint and --ask-model go together")
    segmenter, every_frame = segmentation.open_segmenter(command), segmentation.is_every_frame(command)
    monitor = Monitor(plan, segmenter, every_frame=every_frame, ask=asker(model) if model else None, config=config)
    writer = segmentation.start_segmented_recording(output.staging_path, monitor) if output and segmenter else None
    printer, report, frames = StatusPrinter(), Report(plan, has_box_editor=True), []
    for observation, verdict in iter_verdicts(recording, monitor, needs_color=output is not None or not cached):
        printer.print_verdict(verdict)
        if command.json:
            frames.append(verdict.to_json() | {"camera_id": observation.camera_id})
        if output:
            report.add_frame(observation, verdict)
        if writer:
            writer.add(observation)
    if output:
        output.write_file(REPORT, report.render_html(verdict.status, verdict.detail))
    text = "\n".join([f"{verdict.status}: {verdict.detail}", *(f"Warning: {warning}" for warning in verdict.warnings)])
    if cached and any(state.box is None for state in verdict.objects.values()):
        text += f"\nThe recording has masks for: {', '.join(recording.queries) or 'nothing; try --segmenter'}"
    if output and writer:
        text += f"\nThe recording with its masks is in {output.path / segmentation.SEGMENTED}"
    data = {
        "status": verdict.status,
        "reason": verdict.reason,
        "detail": verdict.detail,
        "warnings": verdict.warnings,
        "frames": frames,
    }
    return CommandResult(data, text, int(verdict.status is not Status.DONE))
