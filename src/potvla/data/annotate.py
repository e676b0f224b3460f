"""Computes object tokens for recorded episodes, causally and with the same ``Monitor`` as a live run."""

import hashlib
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from statistics import fmean
from typing import Any

import potvla
from potvla.config import DEFAULT_CONFIG, MonitorConfig
from potvla.data.embedded import extract_masks, has_only_embedded_masks
from potvla.data.episode import Episode
from potvla.data.masks import MaskCache, get_mask_path
from potvla.data.monitor_setup import MonitorSetup
from potvla.data.observations import OWN_COLUMNS, CalibratedDataset
from potvla.data.sidecar import SidecarMetadata, get_sidecar_path, read_metadata, write_sidecar
from potvla.errors import PotvlaError, prefix_errors
from potvla.files import atomic_replace
from potvla.monitor import Monitor
from potvla.observation import Observation
from potvla.perception.segmenter import Prompt, Segmenter
from potvla.perception.segmenter_factory import SegmenterName
from potvla.plan.schema import Plan
from potvla.supervisor.verdict import Verdict
from potvla.workers import run_all, run_on_ray

SEGMENTATION_RATE_HZ = 5
"""The frame rate of a live run. Between masks, objects are tracked by depth."""


@dataclass(frozen=True)
class AnnotationJob:
    source: CalibratedDataset
    plan: Plan
    out: Path
    episode: Episode
    config: MonitorConfig
    model: str | None = None
    """The segmenter's weights, or None for its default ones."""
    segmenter: SegmenterName = "sam3"

    @cached_property
    def fingerprint(self) -> str:
        return self.episode.compute_fingerprint()

    @property
    def name(self) -> str:
        return f"{self.source.dataset.root}: episode {self.episode.index}"

    @property
    def queries(self) -> list[str]:
        return [spec.query for spec in self.plan.tracked_objects.values()]

    @cached_property
    def color_hash(self) -> str:
        with prefix_errors(self.name):
            return self.source.compute_color_hash(self.episode)

    @property
    def dataset_mask_path(self) -> Path:
        if has_only_embedded_masks(self.source.dataset):
            return get_mask_path(self.out, self.episode.index).with_suffix(".embedded.parquet")
        return get_mask_path(self.source.dataset.root, self.episode.index)

    @property
    def cached_mask_path(self) -> Path:
        """The name includes a hash of the colour images and of the model's name or files."""
        model_files = sorted(Path(self.model).glob("*.*")) if self.model else []
        model = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in model_files] or self.model
        key = hashlib.sha256(repr((self.color_hash, self.segmenter, model)).encode()).hexdigest()
        return get_mask_path(self.out, self.episode.index).with_suffix(f".{key[:12]}.parquet")

    def make_setup(self) -> MonitorSetup:
        task = self.source.dataset.read_tasks().get(self.episode.read_task_index(), "")
        return MonitorSetup(
            plans={task: self.plan},
            calibration=self.source.calibration,
            arm=self.source.arm,
            config=asdict(self.config),
            segmenter=self.segmenter,
            segmenter_model=self.model,
        )


def make_jobs(
    source: CalibratedDataset,
    plan: Plan | Mapping[int, Plan],
    out: Path,
    config: MonitorConfig = DEFAULT_CONFIG,
    model: str | None = None,
    segmenter: SegmenterName = "sam3",
) -> list[AnnotationJob]:
    """``plan`` is one plan, or one for each episode index."""
    if out.resolve().is_relative_to(source.dataset.root.resolve()):
        raise PotvlaError(f"--out {out}: expected a directory outside the data set, which must not be modified")
    return [
        AnnotationJob(
            source, plan if isinstance(plan, Plan) else plan[episode.index], out, episode, config, model, segmenter
        )
        for episode in source.dataset.list_episodes()
    ]


def segment_episode(job: AnnotationJob, segmenter: Callable[[Sequence[str]], Segmenter]) -> None:
    """Cache masks for the queries that have none. ``segmenter`` is called only if there are such queries."""
    with prefix_errors(job.name):
        if has_only_embedded_masks(job.source.dataset):
            extract_masks(job.episode, job.dataset_mask_path)
        if not MaskCache([job.dataset_mask_path]).get_missing_queries(job.queries):
            return
    cache_path = job.cached_mask_path
    with prefix_errors(job.name):
        masks, mask_cache = MaskCache([job.dataset_mask_path, cache_path]), MaskCache([cache_path])
    if not (missing_queries := masks.get_missing_queries(job.queries)):
        return
    model, stride = segmenter(missing_queries), max(1, round(job.source.dataset.fps / SEGMENTATION_RATE_HZ))
    frames = masks.get_frame_indices(job.queries) or range(0, job.episode.length, stride)
    with prefix_errors(job.name):
        for index, observation in enumerate(job.source.iter_observations(job.episode)):
            if index in frames:
                mask_cache.add_detections(
                    index,
                    missing_queries,
                    model.segment(observation, [Prompt(query, query) for query in missing_queries]),
                )
    mask_cache.save_table(cache_path)


def annotate_episodes(
    jobs: Sequence[AnnotationJob], directory: Path | None = None, ray: str | None = None
) -> Iterator[SidecarMetadata]:
    """Write the sidecars from cached masks, in a process pool or on the Ray cluster at the address ``ray``.

    They go to ``directory``, by default each job's ``out``. An up-to-date sidecar in either is reused.
    """
    annotate_episode = partial(_annotate, directory=directory)
    if ray:
        return run_on_ray(ray, annotate_episode, jobs, _raise_worker_crash)
    return map(annotate_episode, jobs) if len(jobs) == 1 else run_all(annotate_episode, jobs)


def _raise_worker_crash(job: AnnotationJob) -> SidecarMetadata:
    raise PotvlaError(f"{job.name}: its worker process died")


def replay_episode(job: AnnotationJob, masks: MaskCache, monitor: Monitor) -> Iterator[tuple[Observation, Verdict]]:
    """Yield each frame, with its ``masks``, after ``monitor`` has processed it."""
    masked, has_depth = masks.get_frame_indices(job.queries), False
    with prefix_errors(job.name):
        if masked.isdisjoint(range(job.episode.length)):
            raise PotvlaError(f"no mask has a frame_index from 0 to {job.episode.length - 1}")
        observations = job.source.iter_observations(
            job.episode, lambda index: masks.get_detections(index, job.queries) if index in masked else None
        )
        for index, observation in enumerate(observations):
            with prefix_errors(f"frame {index}"):
                verdict = monitor.update(observation)
            has_depth = has_depth or bool(observation.depth.any())
            yield observation, verdict
        if not has_depth:
            raise PotvlaError("every depth image is empty; check the depth feature and the calibration")


def load_masks(job: AnnotationJob) -> tuple[MaskCache, list[Path]]:
    """Return the episode's masks, and the files that they come from."""
    mask_paths = [job.dataset_mask_path]
    with prefix_errors(job.name):
        masks = MaskCache(mask_paths)
    if masks.get_missing_queries(job.queries):
        masks = MaskCache(mask_paths := [*mask_paths, job.cached_mask_path])
    return masks, mask_paths


def _annotate(job: AnnotationJob, directory: Path | None) -> SidecarMetadata:
    directory = directory or job.out
    masks, mask_paths = load_masks(job)
    provenance: dict[str, Any] = {
        "episode": job.episode.index,
        "frames": job.episode.length,
        "data": job.fingerprint,
        "recipe": _compute_input_hash(job, mask_paths),
    }
    if metadata := _reuse_sidecar(job, directory, provenance):
        return metadata
    monitor, payloads, visibility = Monitor(job.plan, config=job.config), [], defaultdict[str, list[bool]](list)
    for _, verdict in replay_episode(job, masks, monitor):
        payloads.append(monitor.tokens())
        for role, name in monitor.subtask.roles.items():
            visibility[role].append(verdict.objects[name].visible)
    fractions = {str(role): round(fmean(frames), 3) for role, frames in visibility.items()}
    metadata = SidecarMetadata(**provenance, status=verdict.status, detail=verdict.detail, seen=fractions)
    write_sidecar(directory, metadata, payloads, job.make_setup().to_json())
    return metadata


def _reuse_sidecar(job: AnnotationJob, directory: Path, provenance: dict[str, Any]) -> SidecarMetadata | None:
    """Return the metadata of a sidecar with this provenance, after copying it to ``directory`` if it is in ``out``."""
    destination = get_sidecar_path(directory, job.episode.index)
    for path in filter(Path.exists, (destination, get_sidecar_path(job.out, job.episode.index))):
        if (metadata := read_metadata(path)).model_dump(include=set(provenance)) == provenance:
            if path != destination:
                with atomic_replace(destination) as temporary_path:
                    shutil.copy2(path, temporary_path)
            return metadata
    return None


@cache
def _compute_code_hash() -> bytes:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(potvla.__file__).parent.rglob("*.py"))))).digest()


def _compute_input_hash(job: AnnotationJob, mask_paths: Sequence[Path]) -> str:
    """Hash the code, the task, the configuration, the calibration, the poses, the images and the masks."""
    source, episode = job.source, job.episode
    digest = hashlib.sha256(_compute_code_hash() + job.color_hash.encode())
    with prefix_errors(job.name):
        digest.update(source.compute_depth_hash(episode).encode())
    for model in source.dataset.features.values():
        digest.update(model.model_dump_json().encode())
    digest.update(job.make_setup().to_json().encode())
    for column in episode.read_columns(*OWN_COLUMNS).values():
        digest.update(column.tobytes())
    for file in filter(Path.exists, mask_paths):
        digest.update(file.read_bytes())
    return digest.hexdigest()
