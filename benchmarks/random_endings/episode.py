"""One ending, determined by a seed, as a plan and a sequence of observations."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from math import inf, pi
from typing import Any

import numpy as np
from numpy.random import Generator

from potvla import Camera, Detection, Hand, Observation
from potvla.plan.schema import Plan

from .kinds import FINAL_SUBTASKS, Kind, get_kind
from .renderer import Renderer, View
from .scene import RejectedSampleError, Scene
from .sensor import DEPTH_SCALE, Faults, Sensor, sample_extrinsic_error, sample_faults
from .transforms import Array, make_pose
from .viewpoint import add_extra_object, sample_view

FRAME_RATE_WEIGHTS = {5: 0.15, 8: 0.1, 10: 0.18, 15: 0.18, 20: 0.13, 30: 0.18, 60: 0.05, 90: 0.03}
HAND_DATA_WEIGHTS = {"present": 0.45, "absent": 0.35, "dropout": 0.2}
MIN_REST_DURATION = 1.2
GOAL_TIME_TOLERANCE = 0.1


@dataclass(frozen=True, eq=False)
class Episode:
    """An ending and its label. Create it with ``make_episode``."""

    seed: int
    kind: Kind
    scene: Scene
    view: View
    view_parameters: dict[str, float]
    faults: Faults
    duration: float
    frame_rate: float
    T_base_scene: Array
    dropout_interval: tuple[float, float]
    """The times between which there is no hand data."""

    @property
    def is_success(self) -> bool:
        return self.kind.is_success

    @property
    def earliest_done_time(self) -> float:
        """A ``done`` before this time is false. It is infinite for a failing ending."""
        return self.scene.goal_time - GOAL_TIME_TOLERANCE if self.is_success else inf

    def make_plan(self) -> Plan:
        """Return the plan. If the item has a twin, the plan gives the item's box in the first frame."""
        bodies = self.scene.bodies
        objects = {name: {"query": bodies[name].shape.name} for name in ("item", "goal") if name in bodies}
        if "twin" in bodies:
            labels = Renderer(self.view).render_image(self.scene.get_posed_shapes(0)).labels
            rows, columns = np.nonzero(labels == list(bodies).index("item") + 1)
            objects["item"]["box"] = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]).tolist()
        plan = {"task_id": f"ending-{self.seed}", "instruction": self.kind.task, "objects": objects}
        return Plan.model_validate(plan | {"subtasks": self.scene.subtasks})

    def get_frame_times(self) -> list[float]:
        """Return times from 0 to ``duration``, each inner one jittered by up to 20% of the frame period."""
        times = np.linspace(0, self.duration, round(self.duration * self.frame_rate) + 1)
        times[1:-1] += np.random.default_rng([self.seed, 3]).uniform(-0.2, 0.2, len(times) - 2) / self.frame_rate
        return times.tolist()

    def generate_observations(self) -> Iterator[Observation]:
        """Render the frames. Each call yields the same data."""
        scene, view, rng = self.scene, self.view, np.random.default_rng([self.seed, 4])
        camera = Camera(
            view.width, view.height, view.focal_length, view.focal_length, *view.principal_point, DEPTH_SCALE
        )
        T_base_cam = self.T_base_scene @ view.T_scene_camera @ sample_extrinsic_error(self.faults, rng)
        side = str(rng.choice(("left", "right")))
        renderer = Renderer(view)
        labels = {name: label for label, (name, body) in enumerate(scene.bodies.items(), 1) if body.is_segmented}
        sensor = Sensor(self.faults, self.seed, renderer.background_shade, self._sample_palette(rng), labels)
        for time in self.get_frame_times():
            color, depth, masks = sensor.capture_frame(renderer.render_image(scene.get_posed_shapes(time)))
            hands = {}
            if not self.dropout_interval[0] <= time < self.dropout_interval[1]:
                is_holding = bool(scene.holding_interval[0] <= time < scene.holding_interval[1])
                hands[side] = Hand(self.T_base_scene @ scene.gripper.get_pose(time), holding=is_holding)
            yield Observation(
                t=time,
                camera=camera,
                color=color,
                depth=depth,
                T_base_cam=T_base_cam,
                T_world_base=np.eye(4),
                hands=hands,
                detections=[Detection(scene.bodies[name].shape.name, mask, score) for name, mask, score in masks],
            )

    def get_parameters(self) -> dict[str, Any]:
        """Return the sampled parameters, for reports."""
        shapes = {
            name: f"{body.shape.name}({'x'.join(f'{1000 * length:.0f}' for length in body.shape.size)})"
            for name, body in self.scene.bodies.items()
        }
        dropout = {"dropout_start": self.dropout_interval[0], "dropout_end": self.dropout_interval[1]}
        return {
            "plan": "+".join(subtask["type"] for subtask in self.scene.subtasks),
            **shapes,
            "frame_rate": self.frame_rate,
            "duration": self.duration,
            "hand_data": self.scene.hand_data,
            **(dropout if self.scene.hand_data == "dropout" else {}),
            "width": self.view.width,
            **self.view_parameters,
            **asdict(self.faults),
        }

    def _sample_palette(self, rng: Generator) -> Array:
        """Return a colour for each label: the same for bodies with the same shape, and dark grey for the gripper."""
        shapes = [body.shape for body in self.scene.bodies.values()]
        colors = rng.integers(30, 240, (16, 3))
        palette = np.full((256, 1, 3), 45, np.uint8)
        palette[1 : len(shapes) + 1, 0] = colors[[shapes.index(shape) for shape in shapes]]
        return palette


def _sample_weighted(rng: Generator, weights: dict[Any, float]) -> Any:
    return list(weights)[rng.choice(len(weights), p=list(weights.values()))]


def _sample_dropout_interval(rng: Generator, scene: Scene) -> tuple[float, float]:
    """A dropout starts at least 0.45 s after the grasp, and lasts to the end with probability 0.6."""
    if scene.hand_data != "dropout":
        return (0, inf) if scene.hand_data == "absent" else (inf, inf)
    grasp_time = scene.holding_interval[0]
    start_time = (grasp_time if grasp_time < inf else 0) + rng.uniform(0.45, 1.5)
    return start_time, inf if rng.random() < 0.6 else start_time + rng.uniform(0.2, 1)


def make_episode(
    seed: int, *, frame_rate: float | None = None, scene_motion: Array | None = None, extra_object: bool = False
) -> Episode:
    """Return the episode of ``seed``. No other argument changes its motion, camera or label.

    Args:
        seed: A non-negative integer. Even seeds succeed and odd seeds fail.
        frame_rate: Frames per second, instead of the seed's own.
        scene_motion: A 4 x 4 rigid transform of the scene, camera and gripper in the base frame. It must keep z up.
        extra_object: Whether to add an unrelated object, with masks for a query that is not in the plan.
    """
    if scene_motion is not None and not np.allclose(scene_motion[2, :3], (0, 0, 1)):
        raise ValueError(f"scene_motion must rotate about z only, got the third row {scene_motion[2]}")
    kind, rng = get_kind(seed), np.random.default_rng([seed, 1])
    hand_data, default_frame_rate = _sample_weighted(rng, HAND_DATA_WEIGHTS), _sample_weighted(rng, FRAME_RATE_WEIGHTS)
    while True:
        scene = Scene(rng, hand_data)
        with suppress(RejectedSampleError):
            kind.build_scene(scene)
            duration = scene.fixed_duration or scene.get_motion_end_time() + MIN_REST_DURATION + rng.uniform(0, 0.2)
            view, view_parameters = sample_view(scene, duration, kind.is_success)
            break
    scene.add_subtask(**FINAL_SUBTASKS[kind.task])
    if extra_object:
        add_extra_object(scene, view, duration, np.random.default_rng([seed, 2]))
    T_base_scene = make_pose(
        rng.uniform(0.3, 0.7), rng.uniform(-0.3, 0.3), rng.uniform(-0.1, 0.9), rng.uniform(-pi, pi)
    )
    return Episode(
        seed=seed,
        kind=kind,
        scene=scene,
        view=view,
        view_parameters=view_parameters,
        faults=sample_faults(rng),
        duration=duration,
        frame_rate=frame_rate or default_frame_rate,
        T_base_scene=T_base_scene if scene_motion is None else scene_motion @ T_base_scene,
        dropout_interval=_sample_dropout_interval(rng, scene),
    )
