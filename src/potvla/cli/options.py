"""Options that several commands share."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import tyro
from tyro.conf import FlagCreatePairsOff

from potvla.robots.g1.config import G1Config


@dataclass(frozen=True, kw_only=True)
class CommonOptions:
    json: FlagCreatePairsOff[bool] = False
    """Print one JSON object on stdout, and nothing else."""


@dataclass(frozen=True, kw_only=True)
class G1Options(CommonOptions):
    g1: Annotated[G1Config, tyro.conf.arg(name="")] = field(default_factory=G1Config)


@dataclass(frozen=True, kw_only=True)
class LanguageOptions(CommonOptions):
    endpoint: str | None = None
    """An OpenAI-compatible URL, such as http://localhost:8000/v1. A key is read from OPENAI_API_KEY."""
    model: str | None = None
    """The endpoint's model."""
    local_model: str | None = None
    """Instead of an endpoint: a directory, or a name on the Hugging Face Hub. Needs the `local` extra."""
    text_only: FlagCreatePairsOff[bool] = False
    """Send the model no image."""
    timeout: float = 60.0
    """Seconds to wait for each of the endpoint's replies."""
    objects: tuple[str, ...] = ()
    """A query for each object in view. The planner then chooses among them."""


@dataclass(frozen=True, kw_only=True)
class ViewerOptions(CommonOptions):
    view: FlagCreatePairsOff[bool] = False
    """Show it live in Rerun. Needs the `view` extra."""


@dataclass(frozen=True, kw_only=True)
class MonitorOptions(CommonOptions):
    config: Path | None = None
    """A YAML or JSON file of MonitorConfig fields. They override the defaults and a recording's monitor.json."""
