from itertools import repeat

from potvla.bench.task_registry import find_plan, resolve_recording_path
from potvla.cli.arguments import View
from potvla.cli.output import CommandResult, print_status, show_progress
from potvla.cli.replay import iter_verdicts, prefetch_frames
from potvla.monitor import Monitor
from potvla.recording.monitor_config import load_monitor_config
from potvla.recording.reader import read_recording
from potvla.report import viewer
from potvla.report.output_directory import TASK


def run_command(command: View) -> CommandResult:
    recording = read_recording(resolve_recording_path(command.run))
    config = load_monitor_config(command.config, recording.directory)
    own = recording.directory / TASK
    plan = find_plan(command.task or str(own)) if command.task or own.exists() else None
    title, verdict = plan.task_id if plan else recording.directory.resolve().name, None
    if not plan:
        print_status(f"There is no {own}, so there are no boxes or statuses. --task names a task.")
    frames = (
        iter_verdicts(recording, Monitor(plan, config=config))
        if plan
        else zip(prefetch_frames(recording), repeat(None))
    )
    target = viewer.open_file_sink(command.save, title) if command.save else viewer.open_viewer_sink(title)
    with target as scene, show_progress("drawing", len(recording)) as advance:
        for observation, verdict in frames:
            scene.log_frame(observation, verdict)
            advance()
    data = {"frames": len(recording), "status": verdict and verdict.status, "saved": command.save and str(command.save)}
    return CommandResult(data, f"Open it with: rerun {command.save}" if command.save else "It is in Rerun's window.")
