"""The command line."""

import itertools
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
import tyro

from .episode import make_episode
from .kinds import KINDS, get_kind
from .report import format_parameters, print_report, write_contact_sheet
from .runner import run_episode, run_seed


def show_episode(seed: int, output_directory: Path) -> None:
    """Print every verdict of one episode and write its contact sheet."""
    episode = make_episode(seed)
    result = run_episode(episode)
    expected = f"done, not before {result.earliest_done_time:.2f} s" if result.is_success else "never done"
    print(f"seed {seed} {result.kind}: expected {expected}", format_parameters(result), *result.frames, sep="\n")
    output_directory.mkdir(parents=True, exist_ok=True)
    output_path = output_directory / f"ending-{seed}.png"
    write_contact_sheet(episode, result, output_path)
    print(f"wrote {output_path}")


def main(
    count: int = 200,
    seed: int = 0,
    kind: str = "",
    workers: int = 1,
    show: int | None = None,
    output_directory: Path = Path(),
) -> None:
    """Count the monitor's false and missed dones on random simulated endings.

    Args:
        count: Number of endings.
        seed: First seed. Even seeds succeed and odd seeds fail.
        kind: Run only the seeds whose kind contains this text, such as container, held or push/rolling.
        workers: Number of processes.
        show: Print every verdict of this seed and write its contact sheet, instead of running the benchmark.
        output_directory: Directory for the contact sheet.
    """
    if min(count, workers) < 1 or min(seed, show or 0) < 0:
        raise SystemExit("--count and --workers must be at least 1, and --seed and --show at least 0")
    if not any(kind in known.name for known in KINDS):
        raise SystemExit(f"--kind {kind!r} matches none of: {', '.join(known.name for known in KINDS)}")
    if show is not None:
        show_episode(show, output_directory)
        return
    seeds = itertools.islice((s for s in itertools.count(seed) if kind in get_kind(s).name), count)
    with ProcessPoolExecutor(workers, initializer=cv2.setNumThreads, initargs=(1,)) as executor:
        print_report(list(executor.map(run_seed, seeds, chunksize=4)))


if __name__ == "__main__":
    tyro.cli(main)
