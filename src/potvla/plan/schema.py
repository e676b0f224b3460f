"""The task file's schema. A validated plan has every default filled in."""

import itertools
import unicodedata
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, PlainSerializer, StringConstraints, model_validator

from potvla.files import CaseInsensitiveChoice, FieldError, StrictModel, describe_unknown, reject_duplicate_keys
from potvla.plan.defaults import HANDLERS, TYPES, Spec
from potvla.plan.vocabulary import (
    KINDS,
    MAX_ROLE_OBJECT_COUNT,
    REGION_ARGUMENTS,
    RELEASING_KINDS,
    Op,
    Reason,
    Recovery,
    Role,
)


def normalize_query(query: str) -> str:
    """Normalise a query's Unicode form, letter case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", query).casefold().split())


def _default_by_kind(schema: dict[str, Any]) -> None:
    del schema["default"]
    schema["description"] = "By default, the kind's."


Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]


Names = Annotated[
    tuple[Name, ...],
    Field(min_length=1),
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value], Name | list[Name]),
    PlainSerializer(lambda names: names[0] if len(names) == 1 else list(names)),
]


def _parse_count(value: Any) -> Any:
    word = str(value).strip().lower()
    if word not in ("all", "any") and not (word.isascii() and word.isdigit() and int(word) > 0):
        raise ValueError(f"expected all, any or a positive integer, got {value!r}")
    return int(word) if word.isdigit() else word


class Region(StrictModel):
    """A box between two corners, in metres in the odometry frame."""

    min: tuple[float, float, float]
    max: tuple[float, float, float]
    yaw: float = 0.0
    """About its centre, in radians."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(low > high for low, high in zip(self.min, self.max, strict=True)):
            raise FieldError(("max",), f"expected no coordinate below that of min, {self.min}, got {self.max}")
        return self


class ObjectSpec(StrictModel):
    query: Name = Field(default_factory=str, exclude_if=lambda query: not query)
    """Empty for a region."""
    region: Region | None = None
    parent: Name | None = None
    """The object that a region moves with. The region's coordinates are those when the parent is first seen."""
    box: tuple[float, float, float, float] | None = None
    """Left, top, right and bottom, in pixels of the first frame."""
    point: tuple[float, float] | None = None
    """A pixel on the object in the first frame."""
    flat: bool = False
    """The object is coplanar with its surroundings, like a sheet of paper."""
    soft: bool = False
    """The object is deformable, like a garment."""

    @model_validator(mode="before")
    @classmethod
    def _lift_parent(cls, data: Any) -> Any:
        """Accept ``parent`` inside ``region`` as well as beside it."""
        if isinstance(data, dict) and isinstance(data.get("region"), dict) and "parent" not in data:
            region = dict(data["region"])
            return {**data, "parent": region.pop("parent", None), "region": region}
        return data

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.query or self.region):
            raise FieldError(("query",), "this field is required, unless the object is a region")
        if self.region and (self.query or self.pixel or self.flat or self.soft):
            raise FieldError(("region",), "a region takes no query, box, point, flat or soft")
        if self.parent and not self.region:
            raise FieldError(("parent",), "only a region takes a parent")
        if self.box and not (self.box[0] < self.box[2] and self.box[1] < self.box[3]):
            raise FieldError(("box",), "expected [left, top, right, bottom], with left < right and top < bottom")
        return self

    @property
    def pixel(self) -> tuple[float, float] | None:
        """The hinted pixel in the first frame: ``point``, or the centre of ``box``."""
        return self.point or (self.box and ((self.box[0] + self.box[2]) / 2, (self.box[1] + self.box[3]) / 2))


class Predicate(StrictModel):
    """The paper's <kind, args, op, value, stability window>."""

    kind: Annotated[str, CaseInsensitiveChoice("kind", KINDS)]
    args: tuple[Name, ...] = ()
    op: Op = Field("<=", json_schema_extra=_default_by_kind)
    value: float = Field(0.0, json_schema_extra=_default_by_kind)
    stable: int = Field(3, ge=1, le=10_000)
    hand: Annotated[
        Literal["left", "right", "both", "any"], CaseInsensitiveChoice("hand", ("left", "right", "both", "any"))
    ] = "any"
    question: Annotated[str, StringConstraints(min_length=1)] | None = None
    negate: bool = Field(False, exclude_if=lambda negate: not negate)
    """It holds when the comparison is seen to fail."""
    once: bool = Field(False, exclude_if=lambda once: not once)
    """It is an event: once confirmed it stays true, and it needs no rest."""
    count: Annotated[Literal["all", "any"] | int, BeforeValidator(_parse_count)] = Field(
        "all", exclude_if=lambda count: count == "all"
    )
    """For how many of the first argument's objects it has to hold, at least."""

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_kind(cls, data: Any) -> Any:
        kind = _look_up_entry(KINDS, data, "kind")
        return {"op": kind.op, "value": kind.value, **data} if kind else data

    @model_validator(mode="after")
    def _check(self) -> Self:
        arity = KINDS[self.kind].arity
        if arity is not None and len(self.args) != arity:
            raise FieldError(("args",), f"{self.kind} expects {arity} roles or objects, got {len(self.args)}")
        if (self.kind == "ask") != (self.question is not None):
            raise FieldError(("question",), "the kind ask needs a question, and no other kind takes one")
        if self.hand != "any" and self.kind not in ("grasped", "near_hand"):
            raise FieldError(("hand",), "only grasped and near_hand take a hand")
        return self

    @property
    def is_grasp(self) -> bool:
        """Whether it requires its object to stay in a hand."""
        return self.kind == "grasped" and not (self.negate or self.once)

    @property
    def is_release(self) -> bool:
        """Whether it holds only for an object that is not held."""
        return self.kind == "grasped" if self.negate else self.kind in RELEASING_KINDS

    def format_call(self, objects: Iterable[str]) -> str:
        hand = "" if self.hand == "any" else f"; {self.hand}"
        count = "" if self.count == "all" else f", for at least {1 if self.count == 'any' else self.count}"
        call = f"{self.kind}({', '.join(objects)}{hand}) {self.op} {self.value:g}"
        return f"{'once ' * self.once}{'not ' * self.negate}{call}{count}"


class Subtask(StrictModel):
    model_config = ConfigDict(serialize_by_alias=True)

    name: Name
    type: Annotated[str, CaseInsensitiveChoice("subtask type", TYPES)]
    role_objects: Annotated[
        dict[Annotated[Role, CaseInsensitiveChoice("role", Role)], Names], BeforeValidator(reject_duplicate_keys)
    ] = Field(min_length=1, alias="roles")
    preconditions: tuple[Predicate, ...] = Field(default_factory=tuple)
    goals: tuple[Predicate, ...] = Field(default_factory=tuple)
    on_failure: Annotated[
        dict[
            Annotated[Reason, CaseInsensitiveChoice("diagnostic", HANDLERS)],
            Annotated[Recovery, CaseInsensitiveChoice("recovery", Recovery)],
        ],
        BeforeValidator(reject_duplicate_keys),
    ] = Field(default_factory=dict)
    horizon: int = Field(2, ge=1, le=1000)
    """The number of a chunk's actions that are played before the next inference."""
    timeout_s: float = Field(30.0, gt=0)
    retries: int = Field(2, ge=0, le=1000)

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_type(cls, data: Any) -> Any:
        defaults = _look_up_entry(TYPES, data, "type")
        if not defaults or not isinstance(data.get("roles"), dict):
            return data
        roles = {str(role).strip().lower() for role in data["roles"]}

        def usable(spec: Spec) -> bool:
            return roles.issuperset(spec["args"])

        goals = next((specs for specs in defaults.goals if all(map(usable, specs))), ())
        # Several targets are grasped one at a time, so no grasp can be required at the start.
        has_several_targets = any(
            isinstance(names, list | tuple) and len(names) > 1 and str(role).strip().lower() == Role.TARGET
            for role, names in data["roles"].items()
        )
        preconditions = [] if has_several_targets else list(filter(usable, defaults.preconditions))
        return {"preconditions": preconditions, "goals": goals, **data}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.goals:
            needs = " and ".join(dict.fromkeys(arg for spec in TYPES[self.type].goals[0] for arg in spec["args"]))
            raise FieldError(("goals",), f"expected a goal: list one, or give the roles {needs} for the default")
        if (count := sum(map(len, self.role_objects.values()))) > MAX_ROLE_OBJECT_COUNT:
            raise FieldError(("roles",), f"expected at most {MAX_ROLE_OBJECT_COUNT} objects in all, got {count}")
        for role, names in self.role_objects.items():
            if len(set(names)) < len(names):
                raise FieldError(("roles", role.value), f"expected different objects, got {', '.join(names)}")
        return self

    @property
    def roles(self) -> dict[Role, str]:
        """The first object of each role."""
        return {role: names[0] for role, names in self.role_objects.items()}

    def list_candidates(self, predicate: Predicate) -> list[tuple[str, ...]]:
        """Return the object names that each of a predicate's ``args`` stands for. Roles are case-insensitive."""
        by_role = {str(role): names for role, names in self.role_objects.items()}
        return [by_role.get(arg.lower(), (arg,)) for arg in predicate.args]

    def expand_args(self, predicate: Predicate) -> list[list[tuple[str, ...]]]:
        """Return, for each candidate first argument, every choice of distinct objects that begins with it."""
        choices = [each for each in itertools.product(*self.list_candidates(predicate)) if len(set(each)) == len(each)]
        return [list(group) for _, group in itertools.groupby(choices, key=lambda each: each[:1])]

    def resolve_args(self, predicate: Predicate) -> tuple[str, ...]:
        """Return one name for each of a predicate's ``args``. The objects of one role are joined by a slash."""
        return tuple("/".join(names) for names in self.list_candidates(predicate))

    def get_handler(self, reason: Reason) -> Recovery:
        return self.on_failure.get(reason) or HANDLERS.get(reason, Recovery.CONTINUE)


class Plan(StrictModel):
    """A task: its objects, and the subtasks to do in turn."""

    task_id: Name
    instruction: str = ""
    objects: Annotated[dict[Name, ObjectSpec], BeforeValidator(reject_duplicate_keys)] = Field(min_length=1)
    subtasks: tuple[Subtask, ...]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.subtasks:
            raise FieldError(("subtasks",), "expected at least one subtask")
        for name, spec in self.objects.items():
            if spec.parent and spec.parent not in self.tracked_objects:
                message = describe_unknown("object with a query", spec.parent, self.tracked_objects)
                raise FieldError(("objects", name, "parent"), message)
        names: set[str] = set()
        for index, subtask in enumerate(self.subtasks):
            if subtask.name in names:
                raise FieldError(("subtasks", index, "name"), f"{subtask.name!r} names an earlier subtask too")
            names.add(subtask.name)
            for role, members in subtask.role_objects.items():
                for name in sorted(set(members) - set(self.objects)):
                    raise FieldError(
                        ("subtasks", index, "roles", role.value), describe_unknown("object", name, self.objects)
                    )
            for group in ("preconditions", "goals"):
                for position, predicate in enumerate(getattr(subtask, group)):
                    if problem := self._args_problem(subtask, predicate):
                        raise FieldError(("subtasks", index, group, position, "args"), problem)
        return self

    @property
    def tracked_objects(self) -> dict[str, ObjectSpec]:
        """The objects that a segmenter has to find: all but the regions."""
        return {name: spec for name, spec in self.objects.items() if spec.query}

    def _args_problem(self, subtask: Subtask, predicate: Predicate) -> str | None:
        candidates = subtask.list_candidates(predicate)
        for index, (arg, names) in enumerate(zip(predicate.args, candidates, strict=True)):
            if names[0] not in self.objects:
                return describe_unknown("role or object", arg, [*subtask.roles, *self.objects])
            if names != (arg,) and arg in self.objects:
                return f"{arg!r} is both an object and the role of {names[0]!r}; rename the object"
            region = next((name for name in names if self.objects[name].region), None)
            if region and predicate.kind != "ask" and index not in REGION_ARGUMENTS.get(predicate.kind, ()):
                return f"{region!r} is a region, which {predicate.kind} does not take as argument {index + 1}"
        groups = subtask.expand_args(predicate)
        if not groups:
            return f"expected different objects, got {candidates[0][0]!r} twice"
        if isinstance(predicate.count, int) and predicate.count > len(groups):
            return f"count is {predicate.count}, but the first argument names only {len(groups)}"
        return None

    def build_prompt(self, subtask: Subtask) -> str:
        """Return the subtask's prompt, such as ``place tennis ball, destination gray basket``."""
        queries = {
            role: " and ".join(dict.fromkeys(self.objects[name].query or name for name in subtask.role_objects[role]))
            for role in Role
            if role in subtask.role_objects
        }
        parts = [query if role is Role.TARGET else f"{role} {query}" for role, query in queries.items()]
        return f"{subtask.type} {', '.join(parts)}"

    def list_persistent_goals(self) -> list[tuple[int, Predicate]]:
        """Return the goals of earlier subtasks that should hold to the end, each with its subtask's index.

        One ends when a later subtask sets out to move its object. A grasp also ends when a later goal needs a release.
        """
        persistent: list[tuple[int, Predicate]] = []
        moved_later: set[str] = set()
        released_later: set[str] = set()
        for index, subtask in reversed(list(enumerate(self.subtasks))):
            for goal in subtask.goals if index < len(self.subtasks) - 1 else ():
                ended = moved_later | released_later if goal.is_grasp else moved_later
                if (
                    KINDS[goal.kind].is_persistent
                    and not goal.once
                    and ended.isdisjoint(subtask.list_candidates(goal)[0])
                ):
                    persistent.append((index, goal))
            if TYPES[subtask.type].moves_target:
                moved_later.update(subtask.role_objects.get(Role.TARGET, ()))
            released_later.update(*(subtask.list_candidates(goal)[0] for goal in subtask.goals if goal.is_release))
        return persistent[::-1]

    def list_enclosed_objects(self, index: int) -> set[str]:
        """Return the objects that a subtask after ``index`` closes in, so that they can no longer be seen."""
        return {
            name
            for subtask in self.subtasks[index + 1 :]
            for predicate in subtask.preconditions
            if TYPES[subtask.type].encloses_contents and predicate.kind == "contained" and not predicate.negate
            for name in subtask.list_candidates(predicate)[0]
        }


def _look_up_entry(table: dict[str, Any], data: Any, key: str) -> Any:
    """Return the entry of ``table`` for a field that is not yet validated, or None."""
    word = data.get(key) if isinstance(data, dict) else None
    return table.get(word.strip().lower()) if isinstance(word, str) else None
