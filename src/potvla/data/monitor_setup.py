"""Everything that a ``Monitor`` needs to reproduce a data set's tokens on the live robot.

``annotate`` stores it in each sidecar, and training stores it in the checkpoint.
"""

import json
from collections.abc import Iterable
from typing import Any

from pydantic import Field

from potvla.arms.settings import ArmSettings
from potvla.errors import PotvlaError
from potvla.files import StrictModel, describe_unknown, validate_model
from potvla.perception.segmenter_factory import SegmenterName
from potvla.plan.schema import Plan
from potvla.recording.calibration import Calibration


class MonitorSetup(StrictModel):
    plans: dict[str, Plan] = Field(default_factory=dict)
    """By the data set's task text."""
    calibration: Calibration = Calibration()
    arm: ArmSettings | None = None
    config: dict[str, Any] = Field(default_factory=dict)
    """The fields of ``MonitorConfig``."""
    segmenter: SegmenterName = "sam3"
    segmenter_model: str | None = None

    def to_json(self) -> str:
        return self.model_dump_json(exclude_none=True)

    def get_plan(self, task: str) -> Plan:
        """Return the plan for a task text. If all texts have one plan, it serves any text."""
        plans = list(self.plans.values())
        if not plans:
            raise PotvlaError("there is no task file: give --policy.task_file or --strategy.task_file")
        if task not in self.plans and any(plan != plans[0] for plan in plans):
            raise PotvlaError(f"{describe_unknown('task text', task, self.plans)}; or give a task file")
        return self.plans.get(task, plans[0])


def parse_setup(text: str | None) -> MonitorSetup:
    return validate_model(MonitorSetup, json.loads(text or "{}"), "monitor_setup")


def merge_setups(texts: Iterable[str]) -> str | None:
    """Combine the plans of one data set's sidecars. Return None if there are none."""
    setups = [parse_setup(text) for text in sorted(set(texts))]
    plans = {task: plan for setup in setups for task, plan in setup.plans.items()}
    return setups[0].model_copy(update={"plans": plans}).to_json() if setups else None
