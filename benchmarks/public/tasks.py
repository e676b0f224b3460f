"""The benchmark's tasks. ``python -m public.tasks`` made ``tasks.json``, before any ending was generated."""

import json
import random
from pathlib import Path
from typing import Literal

Split = Literal["tuning", "held-out", "all"]

TASKS_PATH = Path(__file__).with_name("tasks.json")
LIBERO_SUITES = ("libero_spatial", "libero_object", "libero_goal", "libero_10", "libero_90")
_LIBERO_TASK_COUNT = 42
_ROBOSUITE_TASKS = (
    "Stack Door PickPlaceCan PickPlaceMilk PickPlaceBread PickPlaceCereal NutAssemblySquare NutAssemblyRound"
)
"""Every task for one Panda arm whose goal holds with the object released."""
_METAWORLD_TASKS = (
    "push push-wall push-back sweep-into soccer coffee-push coffee-pull plate-slide plate-slide-side bin-picking "
    "shelf-place hand-insert drawer-open drawer-close window-open window-close door-open door-close faucet-open"
)


def list_tasks(split: Split, pattern: str = "") -> list[str]:
    """Return the names of a split's tasks that contain ``pattern``."""
    splits = json.loads(TASKS_PATH.read_text())
    return [name for key, names in splits.items() if split in (key, "all") for name in names if pattern in name]


def list_libero_tasks() -> list[str]:
    from libero.libero import get_libero_path

    root = Path(get_libero_path("bddl_files"))
    return [f"{suite}/{path.stem}" for suite in LIBERO_SUITES for path in sorted((root / suite).glob("*.bddl"))]


def draw_splits(seed: int = 0) -> dict[str, list[str]]:
    """Draw LIBERO's tasks, and then a third of each simulator's. Turning the stove off needs a VLM, and is left out."""
    rng = random.Random(seed)
    groups = (
        rng.sample([name for name in list_libero_tasks() if "turn_off" not in name], _LIBERO_TASK_COUNT),
        [f"robosuite/{name}" for name in _ROBOSUITE_TASKS.split()],
        [f"metaworld/{name}" for name in _METAWORLD_TASKS.split()],
    )
    held_out = {name for names in groups for name in rng.sample(names, round(len(names) / 3))}
    return {"tuning": sorted(set().union(*groups) - held_out), "held-out": sorted(held_out)}


if __name__ == "__main__":
    TASKS_PATH.write_text(json.dumps(draw_splits(), indent=2) + "\n")
