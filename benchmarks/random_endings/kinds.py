"""The kinds of ending, and the kind of each seed."""

from collections.abc import Callable
from dataclasses import dataclass

from . import container_scenes, handover_scenes, pick_scenes, push_scenes, support_scenes
from .scene import Scene

UPRIGHT_GOALS = [{"kind": "upright", "args": ["target"]}, {"kind": "released", "args": ["target"]}]

# The arguments of ``Scene.add_subtask`` for the last subtask of each task.
FINAL_SUBTASKS = {
    "container": {"subtask_type": "place", "goal_role": "destination"},
    "support": {"subtask_type": "place", "goal_role": "support"},
    "stack": {"subtask_type": "stack", "goal_role": "support"},
    "upright": {"subtask_type": "place", "goals": UPRIGHT_GOALS},
    "pick": {"subtask_type": "pick"},
    "push": {"subtask_type": "push", "goal_role": "destination"},
    "handover": {"subtask_type": "handover", "goal_role": "handover_partner"},
}


@dataclass(frozen=True)
class Kind:
    """``name`` is ``task/ending``. ``weight`` is the relative frequency among the kinds with the same label."""

    name: str
    build_scene: Callable[[Scene], None]
    is_success: bool = False
    weight: int = 1

    @property
    def task(self) -> str:
        return self.name.partition("/")[0]


KINDS = (
    Kind("container/inside", container_scenes.build_inside, is_success=True, weight=5),
    Kind("container/inside_tilted", container_scenes.build_inside_tilted, is_success=True),
    Kind("container/correct_twin", container_scenes.build_correct_twin, is_success=True),
    Kind("container/wrong_twin", container_scenes.build_wrong_twin),
    Kind("container/beside", container_scenes.build_beside),
    Kind("container/behind", container_scenes.build_behind),
    Kind("container/on_rim", container_scenes.build_on_rim),
    Kind("container/across_rim", container_scenes.build_across_rim),
    Kind("container/under_overhang", container_scenes.build_under_overhang),
    Kind("container/beside_handle", container_scenes.build_beside_handle),
    Kind("container/on_lid", container_scenes.build_on_lid),
    Kind("container/on_inverted", container_scenes.build_on_inverted),
    Kind("container/tipped", container_scenes.build_tipped),
    Kind("container/held", container_scenes.build_held, weight=2),
    Kind("container/rolling", container_scenes.build_rolling),
    Kind("container/bounced_out", container_scenes.build_bounced_out),
    Kind("support/on_top", support_scenes.build_on_support, is_success=True, weight=4),
    Kind("support/beside", support_scenes.build_beside_support),
    Kind("support/overhanging", support_scenes.build_overhanging),
    Kind("support/leaning", support_scenes.build_leaning_on_support),
    Kind("support/held", support_scenes.build_held_on_support),
    Kind("support/rolling", support_scenes.build_rolling_on_support),
    Kind("stack/aligned", support_scenes.build_stacked, is_success=True, weight=2),
    Kind("stack/misaligned", support_scenes.build_stack_misaligned),
    Kind("stack/behind", support_scenes.build_stack_behind),
    Kind("stack/held", support_scenes.build_stack_held),
    Kind("upright/standing", support_scenes.build_upright, is_success=True, weight=2),
    Kind("upright/leaning", support_scenes.build_leaning),
    Kind("upright/toppled", support_scenes.build_toppled),
    Kind("pick/lifted", pick_scenes.build_lifted, is_success=True, weight=2),
    Kind("pick/missed", pick_scenes.build_missed),
    Kind("pick/slipped", pick_scenes.build_slipped),
    Kind("pick/not_lifted", pick_scenes.build_not_lifted),
    Kind("pick/wrong_twin", pick_scenes.build_wrong_twin),
    Kind("push/arrived", push_scenes.build_arrived, is_success=True, weight=2),
    Kind("push/short", push_scenes.build_short),
    Kind("push/overshot", push_scenes.build_overshot),
    Kind("push/rolling", push_scenes.build_rolling),
    Kind("push/sliding", push_scenes.build_sliding),
    Kind("handover/received", handover_scenes.build_received, is_success=True, weight=2),
    Kind("handover/dropped", handover_scenes.build_dropped),
    Kind("handover/held", handover_scenes.build_held),
)
_SUCCESS_CYCLE, _FAILURE_CYCLE = (
    [kind for kind in KINDS if kind.is_success == label for _ in range(kind.weight)] for label in (True, False)
)


def get_kind(seed: int) -> Kind:
    """Return the kind of ``seed``. Even seeds cycle through the successes, and odd seeds through the failures."""
    cycle = _FAILURE_CYCLE if seed % 2 else _SUCCESS_CYCLE
    return cycle[seed // 2 % len(cycle)]
