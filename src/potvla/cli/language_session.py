"""Connects a language model to a run."""

from collections.abc import Callable
from pathlib import Path

from potvla.bench.names import TASKS
from potvla.bench.task_registry import find_plan
from potvla.cli.arguments import Run
from potvla.cli.check import format_plan
from potvla.cli.models import NEEDS_MODEL, open_model
from potvla.cli.output import print_status
from potvla.errors import PotvlaError
from potvla.geometry import Array
from potvla.language.planner import Planner
from potvla.language.questions import asker
from potvla.plan.schema import Plan
from potvla.supervisor.setback import Setback


class LanguageSession:
    """Plans, replans and answers ``ask`` predicates. Without a model, ``ask`` and ``replanner`` are None.

    Each new plan is printed, and ``approve`` may then reject it with a ``PotvlaError``.
    """

    def __init__(self, command: Run, approve: Callable[[], None] = lambda: None) -> None:
        self._command, self._approve, task = command, approve, command.task
        # A file name may contain spaces, and a mistyped one must not become an instruction.
        file_like = task.lower().endswith((".yaml", ".yml", ".json")) or (len(task) < 250 and Path(task).exists())
        self.is_instruction = task not in TASKS and not file_like and (" " in task.strip() or not task.isascii())
        self._given = None if self.is_instruction else find_plan(task)
        model = open_model(command)
        if self.is_instruction and not model:
            raise PotvlaError(
                f"{task!r} is not a built-in task or a file, and an instruction needs a planner: {NEEDS_MODEL}"
            )
        if command.objects and not self.is_instruction:
            raise PotvlaError("--objects applies to an instruction, not to a task file")
        self._planner = Planner(model) if model else None
        self.ask = asker(model) if model else None
        self.replanner = self._replan if model else None

    def make_plan(self, get_image: Callable[[], Array | None]) -> Plan:
        """Return the task file's plan, or the model's plan for the instruction and the image from ``get_image``."""
        if self._given:
            return self._given
        assert self._planner
        plan = self._planner.plan(self._command.task, get_image(), self._command.objects)
        print_status(format_plan(plan))
        self._approve()
        return plan

    def _replan(self, context: Setback) -> Plan:
        assert self._planner
        plan = self._planner.replan(context)
        remaining = tuple(subtask for subtask in plan.subtasks if subtask.name not in context.finished)
        print_status(f"The new plan:\n{format_plan(plan.model_copy(update={'subtasks': remaining}))}")
        self._approve()
        return plan
