"""``report.html``: one offline file that gives a run's verdict and plays the run beside its timeline."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from typing import Any

from potvla.clock import ElapsedClock
from potvla.geometry import Array, Box, get_planar_coordinates
from potvla.observation import Observation
from potvla.plan.schema import Plan
from potvla.report import annotations
from potvla.report.box_editor import serialize_box_editor
from potvla.report.camera_overlay import serialize_camera_image
from potvla.report.rejections import RejectionLog
from potvla.report.templates import Json, render_template, to_script_json
from potvla.supervisor.verdict import Verdict


class DecimatingBuffer:
    """Keeps evenly spaced items within ``budget`` bytes of JSON. The spacing doubles when the buffer is full."""

    def __init__(self, budget: int) -> None:
        self.items: dict[int, Json] = {}
        self.budget, self._size = budget, 0
        self._item_count, self._spacing = 0, 1

    def add_item(self, key: int, make: Callable[[], object]) -> None:
        """``make`` is called only for an item that is kept."""
        if self._item_count % self._spacing == 0:
            self.items[key] = to_script_json(make())
            self._size += len(self.items[key])
        self._item_count += 1
        while self._size > self.budget and len(self.items) > 1:
            self.items, self._spacing = dict(list(self.items.items())[::2]), 2 * self._spacing
            self._size = sum(map(len, self.items.values()))


_MB = 10**6


class _FrameSeries:
    """Keeps evenly spaced frames, key frames (a status change or a new rejection), and the last frame."""

    def __init__(self, even_mb: int, news_mb: int) -> None:
        self._even, self._on_change = DecimatingBuffer(even_mb * _MB), DecimatingBuffer(news_mb * _MB)
        self._budgets = even_mb * _MB, news_mb * _MB
        self._last: dict[int, Callable[[], object]] = {}

    def divide_budget(self, track_count: int) -> None:
        """Share the initial budget among ``track_count`` tracks."""
        self._even.budget, self._on_change.budget = (budget // track_count for budget in self._budgets)

    def add_item(self, index: int, make: Callable[[], dict[str, Any]], is_key_frame: bool) -> None:
        once = cache(lambda: {"index": index, **make()})
        self._even.add_item(index, once)
        if is_key_frame:
            self._on_change.add_item(index, once)
        self._last = {index: once}

    def list_items(self) -> list[Json]:
        items = (
            self._even.items
            | self._on_change.items
            | {index: to_script_json(make()) for index, make in self._last.items()}
        )
        return [items[index] for index in sorted(items)]


class Report:
    """Keeps every status change, and up to 16 MB of images and values.

    ``plan`` supplies only the title and the objects, since verdicts after a replan name other subtasks.
    With ``has_box_editor``, the page lets a user draw the objects' boxes on the first frame.
    """

    def __init__(self, plan: Plan, *, has_box_editor: bool = False) -> None:
        self._plan, self._count, self._clock = plan, 0, ElapsedClock()
        self._frames = _FrameSeries(3, 1)
        self._images: dict[str | None, _FrameSeries] = {}
        self._names: dict[Hashable, int] = {}
        self._predicates: dict[Hashable, int] = {}
        self._changes: list[list[object]] = []
        self._last: Verdict | None = None
        self._rejections = RejectionLog()
        self._has_box_editor, self._editor = has_box_editor, ""

    def add_frame(self, observation: Observation, verdict: Verdict, external_image: Array | None = None) -> None:
        """Add a frame. ``external_image`` is an optional third-person view."""
        index, last = self._count, self._last
        t = round(self._clock.update(verdict.t), 3)
        status_changed = (
            last is None
            or bool(verdict.completed)
            or annotations.get_status_key(verdict) != annotations.get_status_key(last)
        )
        if status_changed:
            self._changes.append([index, *self._serialize_status(t, verdict), verdict.completed])
        if self._has_box_editor and last is None:
            self._editor = to_script_json(serialize_box_editor(self._plan, observation))
        is_key_frame = status_changed
        if observation.detections is not None:
            is_key_frame |= self._rejections.add_frame(index, t, observation.camera_id, verdict)
        self._frames.add_item(index, partial(self._serialize_frame, t, observation, verdict), is_key_frame)
        if observation.camera_id not in self._images:
            self._images[observation.camera_id] = _FrameSeries(9, 3)
            for track in self._images.values():
                track.divide_budget(len(self._images))
        self._images[observation.camera_id].add_item(
            index, partial(self._serialize_image, t, observation, verdict, external_image), is_key_frame
        )
        self._count, self._last = index + 1, verdict

    def render_html(
        self, status: str, detail: str, success: bool | None = None, events: Sequence[tuple[float, str]] = ()
    ) -> str:
        """Return the page. ``success`` is the simulator's ground truth, and ``events`` lists its perturbations."""
        moments, pictures = (
            self._frames.list_items(),
            [item for track in self._images.values() for item in track.list_items()],
        )
        run = {
            "colours": annotations.COLOURS,
            "names": list(self._names),
            "predicates": list(self._predicates),
            "changes": self._changes,
            "rejections": self._rejections.entries,
            "events": [(round(t - (self._clock.origin or 0.0), 3), text) for t, text in events],
        }
        readings = {
            annotations.format_predicate(reading): reading for reading in (self._last.readings if self._last else ())
        }
        return render_template(
            "report.html",
            plan=self._plan,
            status=status,
            detail=detail,
            success=success,
            warnings=self._last.warnings if self._last else (),
            cameras=list(self._images),
            readings=readings,
            has_rejections=bool(self._rejections.entries),
            omitted_rejection_count=self._rejections.omitted_count,
            editor=self._editor,
            has_unseen_objects=any(state.box is None for state in self._last.objects.values()) if self._last else False,
            run=to_script_json(run),
            moments=moments,
            pictures=pictures,
        )

    def _serialize_status(self, t: float, verdict: Verdict) -> list[object]:
        return [t, verdict.status, verdict.subtask, verdict.detail, verdict.recovery]

    def _serialize_image(
        self, t: float, observation: Observation, verdict: Verdict, external_image: Array | None
    ) -> dict[str, Any]:
        camera_index = list(self._images).index(observation.camera_id)
        queries = {name: spec.query for name, spec in self._plan.objects.items()}
        image = serialize_camera_image(observation, verdict, external_image, partial(_get_index, self._names), queries)
        return {"t": t, "camera": camera_index, **image}

    def _serialize_frame(self, t: float, observation: Observation, verdict: Verdict) -> dict[str, Any]:
        """Serialize positions in the base frame, and the base's planar pose in the odometry frame."""
        T = observation.T_world_base
        readings = [
            [
                _get_index(self._predicates, (annotations.format_predicate(r), r.predicate.value)),
                r.value and round(r.value, 4),
                r.holds,
            ]
            for r in verdict.readings
        ]
        objects = [
            [
                _get_index(self._names, name),
                annotations.get_state_label(state),
                bool(state.round),
                *_footprint(state.box),
            ]
            for name, state in verdict.objects.items()
            if state.box
        ]
        return {
            "said": self._serialize_status(t, verdict),
            "readings": readings,
            "objects": objects,
            "hands": [
                [side, bool(hand.holding), *_rounded(*hand.T_base_hand[:2, 3])]
                for side, hand in observation.hands.items()
            ],
            "base": [0, 0, 0] if T is None else _rounded(*get_planar_coordinates(T)),
        }


def _get_index(table: dict[Hashable, int], key: Hashable) -> int:
    return table.setdefault(key, len(table))


def _footprint(box: Box) -> list[float]:
    return _rounded(*box.centre[:2], *box.extent[:2], box.yaw)


def _rounded(*values: float) -> list[float]:
    return [round(float(value), 3) for value in values]
