"""Reads and writes a ``MonitorConfig``: a run's ``monitor.json``, or a ``--config`` file in YAML or JSON."""

import json
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from pydantic import Field, create_model

from potvla.config import DEFAULT_CONFIG, MonitorConfig
from potvla.errors import prefix_errors
from potvla.files import StrictModel, read_text, validate_model
from potvla.plan.yaml_loader import YamlDocument

CONFIG_FILE = "monitor.json"


def load_monitor_config(path: Path | None = None, recording_directory: Path | None = None) -> MonitorConfig:
    """Return the defaults, overridden by the recording's ``monitor.json`` and then by the fields given in ``path``."""
    config = DEFAULT_CONFIG
    if recording_directory and (saved_path := recording_directory / CONFIG_FILE).exists():
        config = _apply_file(config, saved_path)
    return _apply_file(config, path) if path else config


def dump_monitor_config(config: MonitorConfig) -> str:
    """Return every field as JSON, so that a later change of a default does not change a stored run's verdict."""
    return json.dumps(asdict(config), indent=2) + "\n"


def _apply_file(config: MonitorConfig, path: Path) -> MonitorConfig:
    schema: dict[str, Any] = {
        field.name: (bool, False) if isinstance(field.default, bool) else (float, Field(field.default, gt=0))
        for field in fields(MonitorConfig)
    }
    document = YamlDocument(read_text(path, 2**20), path)
    model = create_model("MonitorConfig", __base__=StrictModel, **schema)
    overrides = validate_model(model, {} if document.data is None else document.data, path, document.find_line)
    with prefix_errors(path):
        return replace(config, **overrides.model_dump(exclude_unset=True))
