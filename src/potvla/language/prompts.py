"""The planner's prompts."""

import json
from collections.abc import Mapping, Sequence

from potvla.language.model import ChatMessage
from potvla.plan.schema import ObjectSpec, Subtask
from potvla.supervisor.setback import Setback, is_lost

_TYPES = """You plan for a humanoid robot. Reply with one JSON object: the subtasks that do what is asked, and no more.
Subtask types and their roles:
- approach: walk to the target.
- pick: take the target in a hand.
- place: put the held target into a destination, or onto a support, or beside a reference.
  With a reference, "relation" may be left_of, right_of, in_front_of or behind.
- stack: set the held target squarely on a support.
- handover: give the held target to the handover_partner.
- push: push the target to a destination.
- open, close: pull or push the target, a handle, from or to the reference, its cabinet.
- turn, press: turn the target, a knob, or press it, a button.
- check: look for the target.
Pick a thing before you place, stack or hand it over. Move one thing at a time."""
_OWN_OBJECTS = """
Give each object a name and a query, the short phrase by which a camera finds it. Like things share a query.
Add "soft": true for cloth, and "flat": true for paper."""

_EXAMPLES = (
    ("book, shelf, sofa", "Walk to the sofa and grab the book.", "approach sofa; pick book"),
    (
        "vase, bench, shelf",
        "Bring the vase from the shelf and set it on the bench.",
        "approach shelf; pick vase; approach bench; place vase support bench",
    ),
    ("key, mug, hand", "Give me the mug.", "pick mug; handover mug handover_partner hand"),
    (
        "sock_1, sock_2, pen, crate",
        "Put both socks in the crate.",
        "pick sock_1; place sock_1 destination crate; pick sock_2; place sock_2 destination crate",
    ),
    ("plate, apple, bowl", "Put the apple in the bowl.", "pick apple; place apple destination bowl"),
)


def build_prompt_prefix(listed: bool) -> list[ChatMessage]:
    """Return the system prompt and the examples. With ``listed``, the prompt supplies the objects."""
    messages = [ChatMessage("system", _TYPES + ("" if listed else _OWN_OBJECTS))]
    for names, instruction, steps in _EXAMPLES:
        words = [step.split() for step in steps.split("; ")]
        subtasks = [
            {"type": kind, "roles": {"target": it, **dict([more] if more else [])}} for kind, it, *more in words
        ]
        objects = {name: {"query": name.split("_")[0]} for step in words for name in step[1::2]}
        answer = {"subtasks": subtasks} if listed else {"objects": objects, "subtasks": subtasks}
        messages += [ChatMessage("user", build_plan_prompt(instruction, names.split(", ") if listed else ()))]
        messages += [ChatMessage("assistant", json.dumps(answer))]
    return messages


def build_plan_prompt(instruction: str, names: Sequence[str]) -> str:
    return (f"Objects: {', '.join(names)}\n" if names else "") + f"Instruction: {instruction}"


def build_repair_prompt(problem: str) -> str:
    return f"That plan cannot be used: {problem}\nReply with the whole corrected JSON object."


def build_replan_prompt(context: Setback) -> str:
    """Describe the object states, the finished subtasks and the failure."""
    plan, verdict = context.plan, context.verdict
    unfinished = [subtask for subtask in plan.subtasks if subtask.name not in context.finished]
    objects: Mapping[str, ObjectSpec] = {**plan.objects, **context.spares}
    return "\n".join(
        [
            build_plan_prompt(plan.instruction or plan.task_id, ()),
            "Objects, with places in metres (x ahead, y left, z up):",
            *(
                f"- {name} ({spec.query or 'a region'}): {_describe_location(context, name)}"
                for name, spec in objects.items()
            ),
            f"Finished: {_steps([subtask for subtask in plan.subtasks if subtask.name in context.finished])}",
            f"Not finished: {_steps(unfinished)}",
            f"Failure: {verdict.reason}: {verdict.detail}",
            "Give the subtasks that remain, with these objects' names. They must reach the same goals.",
            "An object that is lost may be replaced by a new one with the same query.",
        ]
    )


def _steps(subtasks: Sequence[Subtask]) -> str:
    steps = [subtask.model_dump(mode="json", include={"type", "role_objects"}) for subtask in subtasks]
    return json.dumps(steps, ensure_ascii=False)


def _describe_location(context: Setback, name: str) -> str:
    state = context.objects[name]
    lost = is_lost(state) and name not in context.spares
    if not state.located:
        return "lost" if state.box else "lost, never seen"
    sight = "in a hand" if state.held_by else "lost, last seen" if lost else "seen"
    return f"{sight} at {state.located.centre.round(2).tolist()}"
