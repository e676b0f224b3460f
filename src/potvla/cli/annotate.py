from pathlib import Path

from potvla.cli.arguments import Annotate
from potvla.cli.dataset_jobs import segment_episodes, select_plans
from potvla.cli.output import CommandResult, format_table, print_status, show_progress
from potvla.data import annotate, spool
from potvla.data.observations import CalibratedDataset
from potvla.data.sidecar import SIDECAR_PATTERN, SidecarMetadata, get_default_directory, get_sidecar_path, read_metadata
from potvla.files import lock_directory, open_output_directory
from potvla.plan.vocabulary import Role
from potvla.recording.monitor_config import load_monitor_config
from potvla.supervisor.verdict import Status


def run_command(command: Annotate) -> CommandResult:
    if (command.dataset / spool.SPOOL).exists():
        with lock_directory(command.dataset):
            print_status(f"An interrupted episode is added first, with {spool.commit_spool(command.dataset)} frames.")
    root, out = command.dataset, command.out or get_default_directory(command.dataset)
    if command.ray:  # Ray's workers have another working directory.
        root, out = root.resolve(), out.resolve()
    source = CalibratedDataset(root, command.calibration)
    plans, config = select_plans(source.dataset, command.task), load_monitor_config(command.config)
    jobs = annotate.make_jobs(source, plans, out, config, command.model, command.segmenter)
    with open_output_directory(out, SIDECAR_PATTERN, is_owned=_is_sidecar, resumable=True) as output:
        sidecars = _write_sidecars(command, jobs, output.staging_path)
    roles = [role for role in Role if any(role in sidecar.seen for sidecar in sidecars)]
    rows = [
        (
            sidecar.episode,
            sidecar.frames,
            *(f"{sidecar.seen[r]:.0%}" if r in sidecar.seen else "" for r in roles),
            f"{sidecar.status}: {sidecar.detail}",
        )
        for sidecar in sidecars
    ]
    text = format_table("How often each role was seen", ("episode", "frames", *roles, "at the end"), rows)
    episodes = [sidecar.model_dump(include={"episode", "frames", "status", "detail", "seen"}) for sidecar in sidecars]
    text += f"\nThe sidecars are in {out}"
    if unfinished := [str(sidecar.episode) for sidecar in sidecars if sidecar.status != Status.DONE]:
        text += (
            f"\n{len(unfinished)} of {len(sidecars)} episodes do not end as done, so their tokens may show the wrong "
            f"subtask. Check the task file, or exclude them from training: {', '.join(unfinished)}"
        )
    return CommandResult({"out": str(out), "episodes": episodes}, text, int(bool(unfinished)))


def _write_sidecars(command: Annotate, jobs: list[annotate.AnnotationJob], directory: Path) -> list[SidecarMetadata]:
    expected_paths = {get_sidecar_path(directory, job.episode.index) for job in jobs}
    for path in set(directory.glob(SIDECAR_PATTERN)) - expected_paths:  # From an interrupted run on other episodes.
        path.unlink()
    segment_episodes(jobs)
    sidecars = []
    with show_progress("annotating", len(jobs)) as advance:
        for sidecar in annotate.annotate_episodes(jobs, directory, command.ray):
            sidecars.append(sidecar)
            advance()
    return sidecars


def _is_sidecar(path: Path) -> bool:
    """A sidecar identifies itself by its metadata. ``read_metadata`` raises for any other file."""
    return bool(read_metadata(path))
