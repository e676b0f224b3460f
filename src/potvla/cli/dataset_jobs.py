"""The steps that ``annotate`` and ``verify`` share for a data set: a plan and masks for each episode."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from potvla.bench.task_registry import find_plan
from potvla.cli.output import print_status, show_progress
from potvla.data.annotate import AnnotationJob, segment_episode
from potvla.data.dataset import Dataset
from potvla.errors import PotvlaError
from potvla.perception.segmenter import Segmenter
from potvla.perception.segmenter_factory import create_segmenter
from potvla.plan.file import load_plan
from potvla.plan.schema import Plan, normalize_query

_create_segmenter = cache(create_segmenter)


def select_plans(dataset: Dataset, task: str) -> dict[int, Plan]:
    """Return each episode's plan. ``task`` is one task, or a directory with ``N.yaml`` for each ``task_index`` N."""
    task_indices = {episode.index: episode.read_task_index() for episode in dataset.list_episodes()}
    tasks = dataset.read_tasks()
    texts = {index: tasks.get(index, "") for index in sorted(set(task_indices.values()))}
    if Path(task).is_dir():
        for index, text in texts.items():
            if not (path := Path(task, f"{index}.yaml")).exists():
                raise PotvlaError(f"{path}: expected the task file for task_index {index}, {text!r}")
        plans = {index: load_plan(Path(task, f"{index}.yaml")) for index in texts}
        return {episode: plans[index] for episode, index in task_indices.items()}
    plan = find_plan(task)
    if len(texts) > 1:
        listing = ", ".join(f"{index}.yaml for {text!r}" for index, text in list(texts.items())[:5])
        advice = f"give a directory with a task file for each task_index: {listing}"
        if plan.instruction and normalize_query(plan.instruction) in map(normalize_query, texts.values()):
            raise PotvlaError(f"{task}: its instruction is only one of the data set's {len(texts)} tasks; {advice}")
        print_status(f"One task file is applied to {len(texts)} task texts. If their goals differ, {advice}")
    return dict.fromkeys(task_indices, plan)


def segment_episodes(jobs: Sequence[AnnotationJob]) -> None:
    """Cache the masks that the data set lacks. The segmenter is loaded only if there are any."""

    def get_segmenter(missing_queries: Sequence[str]) -> Segmenter:
        try:
            return _create_segmenter(jobs[0].segmenter, jobs[0].model)
        except PotvlaError as error:
            raise PotvlaError(f"no masks are cached for {', '.join(map(repr, missing_queries))}, and {error}") from None

    with show_progress("segmenting", len(jobs)) as advance:
        for job in jobs:
            segment_episode(job, get_segmenter)
            advance()
