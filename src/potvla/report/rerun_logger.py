"""Draws frames into a Rerun recording: points, boxes, hands, statuses and predicates. Needs the ``view`` extra."""

import math

import numpy as np
import rerun as rr
import rerun.blueprint as layout

from potvla.clock import ElapsedClock
from potvla.observation import Observation
from potvla.perception.depth_frame import DepthFrame
from potvla.recording.images import encode_color
from potvla.report import annotations
from potvla.report.camera_overlay import extract_outlines
from potvla.supervisor.verdict import Status, Verdict

_BASE, _CAMERA = "world/base", "world/base/camera"
_POINTS_ACROSS = 160
_IMAGE_INTERVAL_S = 0.19
"""Points and images dominate the size, so they are logged at 5 Hz and at each status change."""
_LEVELS = {Status.UNCERTAIN: "WARN", Status.BLOCKED: "WARN", Status.FAILED: "ERROR"}
_COLOURS = [tuple(bytes.fromhex(colour[1:])) for colour in annotations.COLOURS]
_GREY, _GREEN = (200, 200, 200), (60, 220, 110)


class RerunLogger:
    """The world is the odometry frame or, without odometry, the base frame."""

    def __init__(self, stream: rr.RecordingStream) -> None:
        self._stream = stream
        self._clock = ElapsedClock()
        self._image_times: dict[str | None, float] = {}
        self._status_key: tuple[str, ...] = ()
        self._plotted: set[str] = set()
        stream.log("world", rr.ViewCoordinates.RIGHT_HAND_Z_UP, static=True)

    def log_frame(self, observation: Observation, verdict: Verdict | None) -> None:
        """Log a frame. Without a verdict, only sensor data is logged."""
        frame, log = DepthFrame(observation), self._stream.log
        t, camera_id = self._clock.update(frame.t), observation.camera_id
        if camera_id not in self._image_times:
            self._image_times[camera_id] = -math.inf
            self._stream.send_blueprint(_make_blueprint(list(self._image_times)))
        self._stream.set_time("time", duration=t)
        for path, T in ((_BASE, frame.T_world_base), (_get_entity_path(_CAMERA, camera_id), observation.T_base_cam)):
            log(path, rr.Transform3D(translation=T[:3, 3], mat3x3=T[:3, :3]))
        self._log_hands(observation)
        status_changed = verdict is not None and self._log_status(verdict)
        if verdict:
            self._log_boxes(verdict)
            self._log_predicates(verdict)
        if status_changed or t - self._image_times[camera_id] >= _IMAGE_INTERVAL_S:
            self._image_times[camera_id] = t
            self._log_camera(frame, verdict)

    def _log_hands(self, observation: Observation) -> None:
        hands = observation.hands
        points = rr.Points3D(
            np.reshape([hand.T_base_hand[:3, 3] for hand in hands.values()], (-1, 3)),
            radii=0.015,
            colors=[_GREEN if hand.holding else _GREY for hand in hands.values()],
            labels=[f"{side} hand" + " (holding)" * bool(hand.holding) for side, hand in hands.items()],
            show_labels=False,  # Labels would cover the held object's name.
        )
        self._stream.log(f"{_BASE}/hands", points)

    def _log_status(self, verdict: Verdict) -> bool:
        """Log the verdict, and return whether the status changed."""
        text, level = f"{verdict.status}  {annotations.format_verdict(verdict)}", _LEVELS.get(verdict.status, "INFO")
        self._stream.log("status", rr.TextDocument(text, media_type="text/plain"))
        for name in verdict.completed:
            self._stream.log("events", rr.TextLog(f"finished  {name}", level="INFO"))
        status_changed, self._status_key = (
            annotations.get_status_key(verdict) != self._status_key,
            annotations.get_status_key(verdict),
        )
        if status_changed:
            self._stream.log("events", rr.TextLog(text, level=level))
        return status_changed

    def _log_boxes(self, verdict: Verdict) -> None:
        states = [state for state in verdict.objects.values() if state.box]
        boxes = [state.box for state in states if state.box]
        notes = [f" ({note})" if note else "" for note in map(annotations.get_state_label, states)]
        drawn = rr.Boxes3D(
            centers=np.reshape([box.centre for box in boxes], (-1, 3)),
            sizes=np.reshape([box.extent for box in boxes], (-1, 3)),
            quaternions=np.reshape([(0, 0, math.sin(box.yaw / 2), math.cos(box.yaw / 2)) for box in boxes], (-1, 4)),
            colors=[_get_colour(verdict, state.name) for state in states],
            labels=[state.name + note for state, note in zip(states, notes, strict=True)],
            show_labels=True,
        )
        self._stream.log(f"{_BASE}/objects", drawn)

    def _log_predicates(self, verdict: Verdict) -> None:
        """Log each predicate's value minus its threshold, so that all share one axis."""
        gaps = {
            annotations.format_predicate(r): r.value - r.predicate.value
            for r in verdict.readings
            if r.value is not None
        }
        for title in self._plotted - gaps.keys():
            self._stream.log(["predicates", title], rr.Clear(recursive=False))
        for title, gap in gaps.items():
            if title not in self._plotted:
                self._stream.log(["predicates", title], rr.SeriesLines(names=title), static=True)
            self._stream.log(["predicates", title], rr.Scalars(gap))
        self._plotted = set(gaps)

    def _log_camera(self, frame: DepthFrame, verdict: Verdict | None) -> None:
        observation, camera, log = frame.observation, frame.camera, self._stream.log
        points, rows, columns = frame.sample_grid(_POINTS_ACROSS)
        camera_path = _get_entity_path(_CAMERA, observation.camera_id)
        log(
            _get_entity_path("world/points", observation.camera_id),
            rr.Points3D(points, colors=observation.color[rows, columns], radii=rr.Radius.ui_points(1.5)),
        )
        # Rerun counts pixels from their corners, not their centres.
        pinhole = rr.Pinhole(
            focal_length=(camera.fx, camera.fy),
            principal_point=(camera.cx + 0.5, camera.cy + 0.5),
            resolution=(camera.width, camera.height),
            image_plane_distance=0.12,
        )
        log(camera_path, pinhole)
        log(
            f"{camera_path}/image",
            rr.EncodedImage(contents=encode_color(observation.color, 80), media_type="image/jpeg"),
        )
        strips, colours = [], []
        for found, name in annotations.iter_labelled_masks(observation, verdict):
            for outline in extract_outlines(found.mask):
                strips.append(np.reshape(outline + outline[:2], (-1, 2)) + 0.5)
                colours.append(_get_colour(verdict, name) if verdict and name else _GREY)
        log(f"{camera_path}/masks", rr.LineStrips2D(strips, colors=colours))


def _get_colour(verdict: Verdict, name: str) -> tuple[int, ...]:
    return _COLOURS[list(verdict.objects).index(name) % len(_COLOURS)]


def _get_entity_path(path: str, camera_id: str | None) -> str:
    """Return ``path`` for an unnamed camera, and a sibling for a named one: a child would inherit its pose."""
    return path if camera_id is None else f"{path}_{rr.escape_entity_path_part(camera_id)}"


def _make_blueprint(camera_ids: list[str | None]) -> layout.Blueprint:
    left = layout.Vertical(
        layout.TextDocumentView(name="Status", origin="status"),
        layout.Spatial3DView(name="The memory", origin="world"),
        row_shares=[1, 9],
    )
    right = layout.Vertical(
        layout.Horizontal(
            *(
                layout.Spatial2DView(name=name or "Camera", origin=_get_entity_path(_CAMERA, name))
                for name in camera_ids
            )
        ),
        layout.TimeSeriesView(name="Each predicate's value minus its threshold", origin="predicates"),
        layout.TextLogView(name="What happened", origin="events"),
    )
    time = layout.TimePanel(timeline="time", state="collapsed")
    return layout.Blueprint(layout.Horizontal(left, right, column_shares=[3, 2]), time, collapse_panels=True)
