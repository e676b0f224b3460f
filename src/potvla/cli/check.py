from potvla.bench.task_registry import find_plan
from potvla.cli.arguments import Check
from potvla.cli.output import CommandResult
from potvla.plan.schema import Plan


def run_command(command: Check) -> CommandResult:
    plan = find_plan(command.task)
    return CommandResult(
        plan.model_dump(mode="json", exclude_none=True), f"{plan.task_id} is valid.\n{format_subtasks(plan)}"
    )


def format_subtasks(plan: Plan) -> str:
    lines = []
    for subtask in plan.subtasks:
        lines.append(f"{subtask.name} ({subtask.type}; {subtask.timeout_s:g} s, {subtask.retries} retries)")
        for word, predicates in (("needs", subtask.preconditions), ("until", subtask.goals)):
            lines += [f"  {word} {predicate.format_call(subtask.resolve_args(predicate))}" for predicate in predicates]
    return "\n".join(lines)


def format_plan(plan: Plan) -> str:
    objects = ", ".join(f"{name} ({spec.query or 'a region'})" for name, spec in plan.objects.items())
    return f"Objects: {objects}\n{format_subtasks(plan)}"
