"""Task files on disk: YAML 1.2, so JSON too."""

from io import StringIO
from pathlib import Path

from pydantic import BaseModel
from ruamel.yaml import YAML

from potvla.files import read_text, validate_model
from potvla.plan.schema import Plan
from potvla.plan.yaml_loader import YamlDocument

SIZE_LIMIT = 2**20


def load_plan(path: str | Path) -> Plan:
    """Read and validate a task file. A PotvlaError names the line and field of each problem."""
    return load_yaml_model(Plan, Path(path))


def load_yaml_model[Model: BaseModel](model: type[Model], path: Path) -> Model:
    """Read a YAML file of at most ``SIZE_LIMIT`` bytes, and validate it as ``model``."""
    document = YamlDocument(read_text(path, SIZE_LIMIT), path)
    if isinstance(document.data, dict):
        document.data.pop("$schema", None)  # For editors.
    return validate_model(model, document.data, path, document.find_line)


def plan_text(plan: Plan) -> str:
    """Return the plan as YAML with all defaults filled in, so that later default changes do not affect it."""
    yaml = YAML(typ="safe", pure=True)
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    text = StringIO()
    yaml.dump(plan.model_dump(mode="json", exclude_none=True), text)
    return text.getvalue()
