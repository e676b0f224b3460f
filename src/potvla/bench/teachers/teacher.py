"""A ``Policy`` that runs the scripted skills on the memory's estimates."""

from collections.abc import Callable

from potvla.action import ActionChunk
from potvla.bench.teachers import grasping, navigate, place, push_pull
from potvla.bench.teachers.context import SkillContext
from potvla.geometry import Array
from potvla.plan.vocabulary import Role
from potvla.robots.g1.model import waypoints
from potvla.runtime.protocols import PolicyRequest

_SKILLS: dict[str, Callable[[SkillContext], Array]] = {
    "approach": navigate.approach_furniture,
    "pick": grasping.pick,
    "place": place.put_in,
    "stack": place.place_on_support,
    "push": push_pull.push_cart,
    "open": push_pull.pull_open,
    "close": push_pull.push_shut,
    "handover": place.hand_over,
}
"""By subtask type. Each returns waypoints in the layout of ``potvla.robots.g1.model.waypoints``."""
_OVER_HANDLE = 0.03


class Teacher:
    def predict_waypoints(self, request: PolicyRequest) -> Array:
        subtask = request.subtask
        states = {role: request.memory.objects[name] for role, name in subtask.roles.items()}
        nouns = {role: request.plan.objects[name].query.rpartition(" ")[2] for role, name in subtask.roles.items()}
        boxes = {role: state.located for role, state in states.items()}
        category, held_by = nouns[Role.TARGET], states[Role.TARGET].held_by
        if subtask.type == "approach":  # A carried object has no role, so the hands identify it.
            held_by = tuple(side for side, hand in request.observation.hands.items() if hand.holding)
            category = "hamper" if "left" in held_by else "bottle"
        context = SkillContext(
            request.observation,
            request.command,
            category,
            held="right" in held_by and (category not in ("hamper", "cart") or "left" in held_by),
            target=boxes[Role.TARGET],
            destination=boxes.get(Role.DESTINATION) or boxes.get(Role.SUPPORT) or boxes.get(Role.HANDOVER_PARTNER),
            reference=boxes.get(Role.REFERENCE),
            above_rim=_OVER_HANDLE * (nouns.get(Role.DESTINATION) == "drawer"),
        )
        return (place.place_on_support if Role.SUPPORT in states else _SKILLS[subtask.type])(context)

    def predict_chunk(self, request: PolicyRequest) -> ActionChunk:
        return waypoints.to_chunk(self.predict_waypoints(request), request.observation.hands, request.command)
