"""The baseline recipe's verdict: ``plain``'s boxes of the first and last frames, under the same task file."""

import math
import operator
from collections.abc import Sequence

import numpy as np
import plain

from potvla.geometry import Array, invert_pose, transform_points
from potvla.observation import Observation
from potvla.plan.schema import Plan, Predicate

_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def is_done(plan: Plan, first: Sequence[Observation], last: Sequence[Observation]) -> bool:
    """Each object is taken from the first camera that shows it. A goal with an unseen object does not hold."""
    is_holding = any(hand.holding for hand in last[0].hands.values())
    return not is_holding and all(
        _check_goal(goal, subtask.resolve_args(goal), plan, first, last)
        for subtask in plan.subtasks
        for goal in subtask.goals
        if goal.kind != "released"
    )


def _check_goal(
    goal: Predicate, names: Sequence[str], plan: Plan, first: Sequence[Observation], last: Sequence[Observation]
) -> bool:
    item, *others = boxes = [_lift_object(plan, name, last) for name in names]
    start = _lift_object(plan, names[0], first)
    if None in boxes or (start is None and goal.kind in ("displacement", "rotation")):
        return False
    match goal.kind:
        case "contained":
            return plain.contained(item, others[0])
        case "supported" if plan.objects[names[1]].region:  # At any height of the region's range.
            low, high = others[0].low, others[0].high
            return plain.supported(
                item, others[0]._replace(high=np.append(high[:2], item.low[2].clip(low[2], high[2])))
            )
        case "supported":
            return plain.supported(item, others[0])
        case "distance" | "aligned":
            value = np.linalg.norm((item.centroid - others[0].centroid)[: 3 if goal.kind == "distance" else 2])
        case "displacement":
            value = math.dist(item.centroid, start.centroid)
        case "opening":
            value = np.maximum(item.high - others[0].high, others[0].low - item.low)[:2].max()
        case "rotation":  # The recipe has no orientation, so it gets that of the mask's principal axis.
            angles = [_compute_yaw(plan.objects[names[0]].query, views) for views in (first, last)]
            value = abs(math.remainder(angles[0] - angles[1], math.pi))
        case kind:
            raise ValueError(f"the baseline has no rule for kind {kind!r}")
    return bool(_OPERATORS[goal.op](value, goal.value))


def _lift_object(plan: Plan, name: str, observations: Sequence[Observation]) -> plain.Lifted | None:
    spec = plan.objects[name]
    if spec.region:  # Each base frame here is turned from the world by a multiple of 90 degrees.
        corners = transform_points(
            invert_pose(observations[0].T_world_base), np.array([spec.region.min, spec.region.max])
        )
        return plain.Lifted(corners.mean(axis=0), corners.min(axis=0), corners.max(axis=0))
    return next(filter(None, (plain.refresh(each, [spec.query])[spec.query] for each in observations)), None)


def _compute_yaw(query: str, observations: Sequence[Observation]) -> float:
    observation, mask = next((o, d.mask) for o in observations for d in o.detections or () if d.query == query)
    v, u = np.nonzero(mask & (observation.depth > 0))
    points: Array = observation.camera.unproject(u, v, observation.depth[v, u] * observation.camera.depth_scale)
    offsets = (points - points.mean(axis=0)) @ observation.T_base_cam[:2, :3].T
    return math.atan2(*np.linalg.eigh(offsets.T @ offsets)[1][:, 1])
