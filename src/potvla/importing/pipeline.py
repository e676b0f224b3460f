"""Writes a source's frames as a recording. Threads decode and encode ahead; poses and checks run in frame order."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from potvla.concurrency import prefetch_results
from potvla.config import DEFAULT_CONFIG
from potvla.errors import PotvlaError, prefix_errors
from potvla.importing.poses import PoseResolver
from potvla.importing.source import FrameSource, ImportOptions, SourceFrame
from potvla.perception.depth_frame import DepthFrame
from potvla.perception.validation import validate_frame
from potvla.recording import images
from potvla.recording.lazy import make_lazy_observation
from potvla.recording.writer import RecordingWriter

_MIN_DEPTH_FRACTION = 0.02


@dataclass
class ImportSummary:
    frames: int
    left_out: int
    skewed: int
    pose: str
    queries: list[str]
    notes: list[str]


def import_frames(
    source: FrameSource, options: ImportOptions, writer: RecordingWriter, on_frame: Callable[[], None]
) -> ImportSummary:
    """Write every frame that has a pose, from the first one with depth on. ``on_frame`` is called for each pair."""
    poses: PoseResolver | None = None
    is_validated, skewed_count, empty_count, queries = False, 0, 0, set[str]()
    for index, frame in enumerate(prefetch_results(_encode_frame, source.iter_decoders())):
        on_frame()
        if frame is None:
            continue
        if not poses and np.count_nonzero(frame.depth) < _MIN_DEPTH_FRACTION * frame.depth.size:
            empty_count += 1
            continue
        assert isinstance(frame.color, bytes)
        with prefix_errors(f"frame {index}"):
            if not poses:
                _check_depth_range(frame, source)
                poses = PoseResolver(source, options, frame)
            observation = make_lazy_observation(
                source.camera,
                partial(images.decode_color, frame.color, "the colour image"),
                frame.detections,
                t=frame.t,
                depth=frame.depth,
                T_base_cam=poses.get_camera_pose(frame),
                T_world_base=frame.T_world_base,
                t_color=None if frame.t_color == frame.t else frame.t_color,
            )
            is_validated = is_validated or validate_frame(DepthFrame(observation))
        writer.add(observation, color_jpeg=frame.color, depth_png=frame.depth_png)
        queries.update(detection.query for detection in frame.detections or ())
        skewed_count += abs(frame.t_color - frame.t) > DEFAULT_CONFIG.max_skew_s
    if empty_count and not poses:
        raise PotvlaError(
            f"every depth image of {source.description} is empty, or is after alignment to the colour camera; "
            "check the stream, its unit and the extrinsics"
        )
    if not poses:
        raise PotvlaError("the source's poses cover the time of no frame; give a pose with --calibration")
    left_out_count = source.depth_image_count - writer.frame_count
    notes = [
        *source.notes,
        poses.note,
        queries and f"it has masks for the queries: {', '.join(sorted(queries))}",
        poses.refit_count and f"the camera moves, so the pose was fitted again in {poses.refit_count} frames",
        empty_count and f"the first {empty_count} depth images are empty, and are left out",
        left_out_count - empty_count
        and f"{left_out_count - empty_count} depth images are left out, with no colour image or pose of their own",
        skewed_count
        and f"in {skewed_count} frames colour and depth are over {1000 * DEFAULT_CONFIG.max_skew_s:.0f} ms apart; "
        "verify will not count them",
    ]
    messages = [note for note in notes if isinstance(note, str)]
    return ImportSummary(writer.frame_count, left_out_count, skewed_count, poses.name, sorted(queries), messages)


def _encode_frame(decode: Callable[[], SourceFrame | None]) -> SourceFrame | None:
    if (frame := decode()) is None:
        return None
    color = frame.color if isinstance(frame.color, bytes) else images.encode_color(frame.color)
    return replace(frame, color=color, depth_png=frame.depth_png or images.encode_depth(frame.depth))


def _check_depth_range(frame: SourceFrame, source: FrameSource) -> None:
    """Reject a wrong unit before the pose is fitted, which would otherwise report that it finds no table."""
    median = float(np.median(frame.depth[frame.depth > 0])) * source.camera.depth_scale
    if not DEFAULT_CONFIG.min_depth_m < median < DEFAULT_CONFIG.max_depth_m:
        raise PotvlaError(
            f"a depth scale of {source.camera.depth_scale:g} puts the scene {median:.3g} m away; expected metric "
            "depth, not normalised, and its metres per unit in --depth-scale (0.001 for millimetres)"
        )
