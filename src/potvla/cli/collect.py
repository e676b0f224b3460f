import hashlib

from potvla.bench.names import SUITES, TASKS
from potvla.cli.arguments import Collect
from potvla.cli.output import CommandResult, show_progress
from potvla.errors import PotvlaError, needs_extra
from potvla.files import describe_unknown, lock_directory, register_inputs
from potvla.learning.collect import CollectionJob, collect_demonstrations
from potvla.policies.checkpoint import METADATA_FILE, NETWORK_FILE
from potvla.policies.onnx_policy import OnnxPolicy


def run_command(command: Collect) -> CommandResult:
    if command.task not in (*TASKS, *SUITES):
        raise PotvlaError(describe_unknown("task or suite with a teacher", command.task, (*TASKS, *SUITES)))
    if command.episodes < 1 or command.seed < 0:
        raise PotvlaError("expected --episodes of 1 or more, and a --seed of 0 or more")
    if command.format == "lerobot" and (command.policy or command.legs):
        raise PotvlaError(
            "--format lerobot holds the teacher's own runs on the planar base: leave out --policy and --legs"
        )
    if command.policy:
        OnnxPolicy(command.policy)  # A bad checkpoint fails here, not in every worker.
    seeds, tasks = range(command.seed, command.seed + command.episodes), SUITES.get(command.task, (command.task,))
    episodes = [
        CollectionJob(task, seed, command.out, command.policy, command.legs) for seed in seeds for task in tasks
    ]
    samples = successes = 0
    runs = [(episode.task, episode.seed) for episode in episodes]
    if command.format == "lerobot":
        with needs_extra("data"):
            from potvla.learning.lerobot_export import collect_dataset
    with lock_directory(command.out), show_progress("collecting", len(episodes)) as advance:
        if command.policy:
            weights = b"".join((command.policy / name).read_bytes() for name in (METADATA_FILE, NETWORK_FILE))
            digests = dict.fromkeys((episode.path.name for episode in episodes), hashlib.sha256(weights).hexdigest())
            register_inputs(command.out, digests, "--policy weights")
        for count, success in (
            collect_demonstrations(episodes) if command.format == "npz" else collect_dataset(runs, command.out)
        ):
            samples, successes = samples + count, successes + success
            advance(f"({successes} succeeded)")
    data = {"episodes": len(episodes), "successes": successes, "samples": samples, "out": str(command.out)}
    return CommandResult(
        data, f"{len(episodes)} episodes ({successes} succeeded, {samples} samples) are in {command.out}"
    )
