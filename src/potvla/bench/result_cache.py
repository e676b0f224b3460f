"""Stores finished trials on disk, so that an interrupted benchmark resumes."""

import hashlib
import json
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path

import potvla
from potvla.bench.job import TrialJob, TrialResult
from potvla.files import write_atomic

_SIMULATION_PACKAGES = ("holosoma-inference", "mink", "mujoco", "numpy", "onnxruntime", "scipy")


class ResultCache:
    """The file name is a hash of every input, so no other benchmark reuses the results.

    A server's weights cannot be hashed, and may change behind one URL, so trials of a served policy never resume.
    """

    def __init__(self, directory: Path, jobs: Sequence[TrialJob]) -> None:
        self._path = directory / f".unfinished-{_compute_input_hash(jobs)[:16]}.jsonl"
        if any("://" in job.checkpoint for job in jobs if job.checkpoint):
            self.delete_file()
        # Anything after the last line break is a truncated entry.
        lines = self._path.read_bytes().split(b"\n")[:-1] if self._path.exists() else []
        write_atomic(self._path, b"".join(line + b"\n" for line in lines))
        self.entries: list[tuple[TrialResult, float]] = [
            (TrialResult(*r), wall_seconds) for r, wall_seconds in map(json.loads, lines)
        ]
        """The results in job order, each with its wall time in seconds."""

    def add_result(self, result: TrialResult, wall_seconds: float) -> None:
        self.entries.append((result, wall_seconds))
        with self._path.open("a") as file:
            file.write(json.dumps([result, wall_seconds]) + "\n")

    def delete_file(self) -> None:
        self._path.unlink(missing_ok=True)


def _compute_input_hash(jobs: Sequence[TrialJob]) -> str:
    """Hash the jobs, the code, the weights, the scene files and the versions of the simulation's libraries."""
    versions = [package.version for name in _SIMULATION_PACKAGES for package in distributions(name=name)]
    digest = hashlib.sha256(repr((jobs, versions)).encode())
    files = {Path(job.setup.scene) for job in jobs if isinstance(job.setup.scene, str)}
    for root in {Path(potvla.__file__).parent, *(Path(job.checkpoint) for job in jobs if job.checkpoint)}:
        files.update(file for file in root.rglob("*") if file.suffix in (".py", ".onnx", ".json", ".xml", ".yaml"))
    for file in sorted(filter(Path.is_file, files)):
        digest.update(file.read_bytes())
    return digest.hexdigest()
