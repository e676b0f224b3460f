"""The built-in tasks. Each has a task file here and a scene of the same name."""

from pathlib import Path

from potvla.bench.names import TASKS
from potvla.errors import PotvlaError
from potvla.files import describe_unknown
from potvla.plan.file import load_plan
from potvla.plan.schema import Plan

_TASK_DIRECTORY = Path(__file__).parent / "tasks"


def find_plan(task: str) -> Plan:
    """Load a built-in task by name, or a task file by path."""
    if task in TASKS:
        return load_plan(_TASK_DIRECTORY / f"{task}.yaml")
    if not Path(task).suffix and not Path(task).exists():
        raise PotvlaError(f"{describe_unknown('task', task, TASKS)}, or the path of a task file")
    return load_plan(task)


def resolve_recording_path(path: Path) -> Path:
    """Resolve ``builtin:example`` to the packaged recording of ``chip-box-to-basket``."""
    return Path(__file__).parent / "example" if str(path) == "builtin:example" else path


def scale_timeouts(plan: Plan, factor: float, retries: int) -> Plan:
    """Return ``plan`` with each timeout multiplied by ``factor``, and each retry limit set to ``retries``."""
    brief = [s.model_copy(update={"timeout_s": factor * s.timeout_s, "retries": retries}) for s in plan.subtasks]
    return plan.model_copy(update={"subtasks": tuple(brief)})
