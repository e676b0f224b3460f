from pathlib import Path

import cv2

from potvla.cli.arguments import Plan
from potvla.cli.check import format_plan
from potvla.cli.models import NEEDS_MODEL, open_model
from potvla.cli.output import CommandResult
from potvla.errors import PotvlaError
from potvla.files import atomic_create, atomic_replace
from potvla.geometry import Array
from potvla.language.planner import Planner
from potvla.plan.file import plan_text
from potvla.recording.images import decode_image

_LONGEST_SIDE = 1024


def run_command(command: Plan) -> CommandResult:
    image = _read_image(command.image) if command.image else None
    new = not command.force or command.out.is_dir()
    advice = "choose another --out, or replace a file with --force"
    with atomic_create(command.out, advice) if new else atomic_replace(command.out) as partial:
        if not (model := open_model(command)):
            raise PotvlaError(f"there is no default model: {NEEDS_MODEL}")
        plan = Planner(model).plan(command.text, image, command.objects)
        partial.write_bytes(plan_text(plan).encode())
    data = {**plan.model_dump(mode="json", exclude_none=True), "out": str(command.out)}
    return CommandResult(data, f"{format_plan(plan)}\nWrote {command.out}")


def _read_image(path: Path) -> Array:
    image = decode_image(path.read_bytes(), cv2.IMREAD_COLOR_RGB, str(path))
    shrink = max(max(image.shape) / _LONGEST_SIDE, 1.0)
    height, width = (max(round(side / shrink), 1) for side in image.shape[:2])
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
