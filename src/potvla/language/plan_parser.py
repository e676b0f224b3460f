"""Parses a model's reply to a plan. The model chooses objects, subtask types and roles; the rest are defaults."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from potvla.errors import PotvlaError
from potvla.files import validate_model
from potvla.language.model import Schema
from potvla.memory.replanning import make_unique_name
from potvla.plan.defaults import TYPES
from potvla.plan.schema import ObjectSpec, Plan, Subtask, normalize_query
from potvla.plan.vocabulary import DIRECTIONS, Role

MAX_SUBTASK_COUNT = 24
_HANDS, _MAX_REPLY_LENGTH = 2, 50_000
_CHOSEN = {"name", "type", "roles"}


def list_role_sets(kind: str) -> list[tuple[str, ...]]:
    """Return the valid role sets of a subtask type, one for each of its default goals."""
    sets = (tuple(dict.fromkeys(arg for goal in goals for arg in goal["args"])) for goals in TYPES[kind].goals)
    return [roles for roles in sets if Role.TARGET in roles]


def build_schema(names: Sequence[str] = ()) -> Schema:
    """Return the reply's JSON schema.

    With ``names``, only those objects are allowed; otherwise the model lists them.
    """
    word: Schema = {"type": "string", "minLength": 1, "maxLength": 60}
    name = {"type": "string", "enum": list(names)} if names else word
    steps = [
        _mapping({"type": {"type": "string", "enum": [kind]}, "roles": _mapping(dict.fromkeys(roles, name))})
        for kind in TYPES
        for roles in list_role_sets(kind)
    ]
    relation = {"type": "string", "enum": list(DIRECTIONS)}
    roles = _mapping({"target": name, "reference": name})
    steps.append(_mapping({"type": {"type": "string", "enum": ["place"]}, "roles": roles, "relation": relation}))
    spec = _mapping({"query": word, "soft": {"type": "boolean"}, "flat": {"type": "boolean"}}) | {"required": ["query"]}
    objects = {} if names else {"objects": {"type": "object", "additionalProperties": spec}}
    subtasks = {"type": "array", "items": {"anyOf": steps}, "minItems": 1, "maxItems": MAX_SUBTASK_COUNT}
    return _mapping({**objects, "subtasks": subtasks})


def parse_plan(reply: str, known: Mapping[str, ObjectSpec], held: Collection[str] = ()) -> Plan:
    """Parse ``reply`` to a plan of the objects that it uses.

    The message of a ``PotvlaError`` is sent back to the model.
    """
    data = _find(reply)
    listed, steps = data.get("objects") or {}, data["subtasks"]
    if not isinstance(listed, dict):
        raise PotvlaError('objects: expected a mapping such as {"mug": {"query": "red mug"}}')
    if not isinstance(steps, list) or len(steps) > MAX_SUBTASK_COUNT:
        raise PotvlaError(f"subtasks: expected a list of at most {MAX_SUBTASK_COUNT}")
    objects = {**known, **{name: _spec(spec) for name, spec in listed.items()}}
    subtasks = [_filter_subtask_fields(step, index) for index, step in enumerate(steps)]
    plan = validate_model(Plan, {"task_id": "draft", "objects": objects, "subtasks": subtasks}, "")
    for name, spec in known.items():
        if normalize_query(plan.objects[name].query) != normalize_query(spec.query):
            raise PotvlaError(f"objects.{name}: its query must remain {spec.query}; another object needs a new name")
    _check_hands(plan.subtasks, set(held))
    used = {name for subtask in plan.subtasks for names in subtask.role_objects.values() for name in names}
    used |= {parent for name in used if (parent := plan.objects[name].parent)}
    objects = {name: known.get(name, spec) for name, spec in plan.objects.items() if name in used}
    return plan.model_copy(update={"objects": objects})


def name_subtasks(subtasks: Sequence[Subtask], taken: Collection[str] = ()) -> tuple[Subtask, ...]:
    """Return the subtasks with unique names made of their type and first role."""
    names = list(taken)
    for subtask in subtasks:
        names.append(make_unique_name(f"{subtask.type} {next(iter(subtask.roles.values()))}"[:190], names, " #"))
    return tuple(s.model_copy(update={"name": name}) for s, name in zip(subtasks, names[len(taken) :], strict=True))


def extract_json_objects(reply: str) -> Iterator[dict[str, Any]]:
    """Yield the top-level JSON objects in ``reply``, skipping prose, code fences and the model's reasoning."""
    text, decoder, end = reply.rpartition("</think>")[2][:_MAX_REPLY_LENGTH], json.JSONDecoder(), 0
    for start in (match.start() for match in re.finditer(r'\{\s*"', text)):
        try:
            if start >= end:
                found, end = decoder.raw_decode(text, start)
                yield found
        except (ValueError, RecursionError):
            continue


def _find(reply: str) -> dict[str, Any]:
    if not reply.strip():
        raise PotvlaError("the reply is empty")
    plans = [found for found in extract_json_objects(reply) if "subtasks" in found]
    if not plans and '"subtasks"' in reply:
        raise PotvlaError("the JSON is truncated or malformed")
    if not plans:
        raise PotvlaError(f'expected a JSON object with "subtasks", got {reply.strip()[:200]!r}')
    return plans[-1]


def _spec(spec: Any) -> Any:
    """Drop pixel hints and regions, since a model's coordinates rarely match the robot's."""
    return (
        {k: v for k, v in spec.items() if k not in ("box", "point", "region")}
        if isinstance(spec, dict)
        else {"query": spec}
    )


def _filter_subtask_fields(step: Any, index: int) -> Any:
    """Drop goals, thresholds and budgets, which the model may not set. Unknown keys remain, for validation."""
    if not isinstance(step, dict):
        return step
    fields = {k: v for k, v in step.items() if k in _CHOSEN or k not in Subtask.model_fields} | {"name": str(index)}
    if (relation := fields.pop("relation", None)) is None:
        return fields
    if not isinstance(relation, str) or relation not in DIRECTIONS or fields.get("type") != "place":
        raise PotvlaError(f"subtasks[{index}].relation: only place takes one, among {', '.join(DIRECTIONS)}")
    goals = [{"kind": kind, "args": ["target", "reference"]} for kind in (relation, "gap")]
    return fields | {"goals": [*goals, {"kind": "released", "args": ["target"]}]}


def _check_hands(subtasks: Sequence[Subtask], held: set[str]) -> None:
    """Raise if a subtask needs a grasp that is missing, or a third hand. Each object occupies one hand."""
    for index, subtask in enumerate(subtasks):
        target, kind = subtask.roles.get(Role.TARGET, ""), subtask.type
        if not TYPES[kind].moves_target:
            continue
        if target not in held and any(needed.kind == "grasped" for needed in subtask.preconditions):
            raise PotvlaError(f"subtasks[{index}]: {target} is not in a hand; pick it before you {kind} it")
        if target not in held and len(held) >= _HANDS:
            full = f"both hands are full, with {' and '.join(sorted(held))}"
            raise PotvlaError(f"subtasks[{index}]: {full}; place one before you {kind} {target}")
        held = held | {target} if kind == "pick" else held - {target}


def _mapping(properties: Mapping[str, Schema]) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
