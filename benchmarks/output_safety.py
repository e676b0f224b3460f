"""Kills each writing command at random times, fills its disk, and runs it twice at once, over a finished output.

A replacing command must leave exactly its old or its new output. An appending one must keep every earlier episode, and
then complete when it is run again. A limit on the file size stands in for a full disk.
"""

import os
import random
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import tyro

from potvla.bench.task_registry import find_plan
from potvla.files import recover_directory
from potvla.plan.file import plan_text

TASK = "chip-box-to-basket"


class Scenario(NamedTuple):
    old_arguments: Sequence[object]
    new_arguments: Sequence[object]
    patterns: Sequence[str] = ("[!.u]*", "frames/*")
    """The files to compare."""
    appends: bool = False


def start_command(arguments: Sequence[object], out: Path, size_limit: int | None = None) -> subprocess.Popen:
    def limit_file_size() -> None:
        if size_limit:
            resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit))

    command = [sys.executable, "-m", "potvla.cli.main", *map(str, arguments), "--out", out]
    output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    environment = os.environ | {"PYTHONHASHSEED": "0"}  # The order of a mask file's rows follows that of a set.
    return subprocess.Popen(command, env=environment, **output, start_new_session=True, preexec_fn=limit_file_size)


def read_files(out: Path, patterns: Sequence[str]) -> dict[Path, bytes]:
    recover_directory(out)
    paths = (path for pattern in patterns for path in out.glob(pattern) if path.is_file())
    # A benchmark's page holds wall times, so its numbers are not reproducible.
    return {
        path.relative_to(out): re.sub(rb"[\d.]+", b"", data) if path.name == "bench.html" else data
        for path in paths
        if (data := path.read_bytes())
    }


def wait_for_lock(process: subprocess.Popen, out: Path) -> None:
    while process.poll() is None and not (out / ".potvla.lock").exists():
        time.sleep(0.002)


def count_losses(scenario: Scenario, directory: Path, kill_count: int) -> dict[str, int]:
    """Return, for each kind of fault, how many trials lost or mixed output."""
    old, out, rng = directory / "old", directory / "out", random.Random(0)
    assert start_command(scenario.old_arguments, old).wait() in (0, 1)
    process = start_command(scenario.new_arguments, shutil.copytree(old, out))
    wait_for_lock(process, out)
    start = time.monotonic()
    assert process.wait() in (0, 1)
    duration_s = time.monotonic() - start
    old_files, new_files = read_files(old, scenario.patterns), read_files(out, scenario.patterns)
    assert old_files and old_files != new_files

    def kill_at_random() -> None:
        wait_for_lock(process := start_command(scenario.new_arguments, out), out)
        with suppress(subprocess.TimeoutExpired):
            process.wait(rng.uniform(0, duration_s))
        with suppress(ProcessLookupError):
            os.killpg(process.pid, rng.choice((signal.SIGKILL, signal.SIGKILL, signal.SIGINT)))
        process.wait()

    def fill_disk() -> None:
        assert start_command(scenario.new_arguments, out, size_limit=2000).wait() == 2

    def run_twice() -> None:
        codes = {each.wait() for each in [start_command(scenario.new_arguments, out) for _ in range(2)]}
        assert codes & {0, 1} and codes <= {0, 1, 2}

    def is_lost(inject_fault: Callable[[], None]) -> bool:
        shutil.rmtree(out)
        shutil.copytree(old, out)
        inject_fault()
        files = read_files(out, scenario.patterns)
        if not scenario.appends:
            return files not in (old_files, new_files)
        is_kept = old_files.items() <= files.items()
        return (
            not is_kept
            or start_command(scenario.new_arguments, out).wait()
            or read_files(out, scenario.patterns) != new_files
        )

    faults = {"killed": [kill_at_random] * kill_count, "disk full": [fill_disk], "twice at once": [run_twice]}
    return {name: sum(map(is_lost, functions)) for name, functions in faults.items()}


def make_scenarios(directory: Path) -> dict[str, Scenario]:
    import format_fixtures

    images, dataset, task = (
        format_fixtures.image_directory(directory, 30),
        directory / "dataset",
        directory / "task.yaml",
    )
    collect, lerobot = ("collect", TASK, "--episodes"), ("--format", "lerobot")
    assert start_command((*collect, 2, *lerobot), dataset).wait() == 0
    plan = find_plan(TASK)
    task.write_text(plan_text(plan.model_copy(update={"task_id": "another", "subtasks": plan.subtasks[:1]})))
    return {
        "import": Scenario(("import", images, "--fps", 5), ("import", images, "--table-height", 0.8)),
        "verify": Scenario(("verify", TASK, "builtin:example"), ("verify", task, "builtin:example")),
        "run": Scenario(("run", TASK), ("run", TASK, "--seed", 1)),
        "bench": Scenario(("bench", TASK, "--trials", 1), ("bench", task, "--trials", 1)),
        "annotate": Scenario(("annotate", dataset, TASK), ("annotate", dataset, task)),
        "collect": Scenario((*collect, 1), (*collect, 2), ("*.npz",), True),
        "collect-lerobot": Scenario(
            (*collect, 1, *lerobot), (*collect, 2, *lerobot), ("data/*/[!.]*", "masks/[!.]*"), True
        ),
    }


def main(commands: tyro.conf.Positional[tuple[str, ...]] = (), kills: int = 4) -> None:
    with tempfile.TemporaryDirectory() as directory:
        for name, scenario in make_scenarios(Path(directory)).items():
            if name in commands or not commands:
                print(
                    f"{name}: trials that lost or mixed output: {count_losses(scenario, Path(directory, name), kills)}",
                    flush=True,
                )


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
