"""Plans from an instruction, and replans after a failure."""

import logging
import re
from collections.abc import Callable, Sequence

from potvla.errors import PotvlaError
from potvla.files import validate_model
from potvla.geometry import Array
from potvla.language import plan_parser, prompts
from potvla.language.model import ChatMessage, LanguageModel, Schema
from potvla.language.replanning import merge_replan
from potvla.plan.schema import ObjectSpec, Plan, normalize_query
from potvla.supervisor.setback import Setback

MAX_REPAIR_ATTEMPTS = 2
_logger = logging.getLogger(__name__)


class Planner:
    """An invalid reply is sent back with its errors, at most ``max_repair_attempts`` times. Each repair is logged."""

    def __init__(self, model: LanguageModel, max_repair_attempts: int = MAX_REPAIR_ATTEMPTS) -> None:
        self._model, self._max_repair_attempts = model, max_repair_attempts

    def plan(self, instruction: str, image: Array | None = None, object_queries: Sequence[str] = ()) -> Plan:
        """Return a plan for ``instruction``. If ``object_queries`` is given, the model chooses among those objects."""
        instruction = _encodable(instruction).strip()
        if not instruction:
            raise PotvlaError("expected an instruction, such as 'Put the ball in the basket.'")
        known = _name_objects(object_queries)
        messages = [
            *prompts.build_prompt_prefix(bool(known)),
            ChatMessage("user", prompts.build_plan_prompt(instruction, list(known)), image),
        ]
        plan = self._generate_with_repairs(
            messages, plan_parser.build_schema(list(known)), lambda reply: plan_parser.parse_plan(reply, known)
        )
        task_id = "-".join(re.findall(r"\w+", instruction.lower()))[:60].rstrip("-") or "task"
        return Plan(
            task_id=task_id,
            instruction=instruction,
            objects=plan.objects,
            subtasks=plan_parser.name_subtasks(plan.subtasks),
        )

    def replan(self, context: Setback) -> Plan:
        """Return the finished subtasks followed by new ones that reach the same goals."""
        known = {**context.plan.objects, **context.spares}
        held = [name for name, state in context.objects.items() if state.held_by]
        messages = [
            *prompts.build_prompt_prefix(False),
            ChatMessage("user", prompts.build_replan_prompt(context), context.color),
        ]
        return self._generate_with_repairs(
            messages,
            plan_parser.build_schema(),
            lambda reply: merge_replan(context, plan_parser.parse_plan(reply, known, held)),
        )

    def _generate_with_repairs(
        self, messages: list[ChatMessage], schema: Schema, accept: Callable[[str], Plan]
    ) -> Plan:
        for repairs_left in range(self._max_repair_attempts, -1, -1):
            reply = _encodable(self._model.generate_reply(messages, schema))
            try:
                return accept(reply)
            except PotvlaError as error:
                problem = _encodable(str(error))
            if repairs_left:
                _logger.info("asking for a repair: %s", problem)
                messages = [
                    *messages,
                    ChatMessage("assistant", reply[:8000] or "(nothing)"),
                    ChatMessage("user", prompts.build_repair_prompt(problem)),
                ]
        raise PotvlaError(f"the model gave no valid plan in {self._max_repair_attempts + 1} tries: {problem}")


def _name_objects(object_queries: Sequence[str]) -> dict[str, ObjectSpec]:
    """Derive object names from queries. Objects with the same query are numbered from 1."""
    queries, objects = [normalize_query(thing) for thing in object_queries], {}
    for index, query in enumerate(queries):
        number = f"_{queries[: index + 1].count(query)}" if queries.count(query) > 1 else ""
        objects[query.replace(" ", "_") + number] = validate_model(ObjectSpec, {"query": query}, "--objects")
    return objects


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
