"""Renders the endings of each task that the cache lacks, so an interrupted run resumes."""

import time
import zlib
from importlib import import_module
from pathlib import Path

from public.cache import DEFAULT_DIRECTORY, TaskCache, get_task_path
from public.tasks import Split, list_libero_tasks, list_tasks


def generate(
    split: Split = "all",
    tasks: str = "",
    layout_count: int = 4,
    endings_per_layout: int = 8,
    color: bool = False,
    cache_directory: Path = DEFAULT_DIRECTORY,
) -> None:
    """Render the endings, half of them near misses.

    Args:
        split: Which tasks.
        tasks: Only the tasks whose name contains this.
        layout_count: Resets of each task's environment.
        endings_per_layout: An ending is left out if the teacher finds none with its label.
        color: Also render colour, which SAM needs.
        cache_directory: Where to store them.
    """
    layouts = [[index % 2 == 0 for index in range(endings_per_layout)]] * layout_count
    for task in list_tasks(split, tasks):
        if (path := get_task_path(cache_directory, task)).exists():
            continue
        module = import_module("public.metaworld_tasks" if task.startswith("metaworld/") else "public.robosuite_tasks")
        cache, start = TaskCache(), time.process_time()
        module.generate_endings(task, cache, layouts, zlib.crc32(task.encode()), color)
        cache.save(path)
        success_count, borderline_count = (sum(each[index] for each in cache.endings) for index in (2, 3))
        print(
            f"{task}: {len(cache.endings)} endings, {success_count} successes, {borderline_count} borderline, "
            f"{time.process_time() - start:.0f} CPU s",
            flush=True,
        )


def convert_goals() -> None:
    """Convert the goal of each of LIBERO's tasks, and print its predicates."""
    from potvla.envs import create_libero_plan
    from public.robosuite_tasks import create_env

    for task in (tasks := list_libero_tasks()):
        env = create_env(task)
        env.reset()
        subtasks = create_libero_plan(env).subtasks
        print(
            task, *(goal.format_call(each.resolve_args(goal)) for each in subtasks for goal in each.goals), sep="\n  "
        )
    print(f"converted {len(tasks)} goals")
