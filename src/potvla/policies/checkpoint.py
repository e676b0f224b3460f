"""The small policy's checkpoint: a directory with ``checkpoint.json`` and the ONNX network."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from potvla import tokens
from potvla.errors import PotvlaError
from potvla.files import StrictModel, read_json, validate_model

METADATA_FILE, NETWORK_FILE = "checkpoint.json", "policy.onnx"
SHIPPED = Path(__file__).parent / "shipped"
SHIPPED_DIRECT = SHIPPED / "direct"


class CheckpointMetadata(StrictModel):
    format: Literal[1] = 1
    uses_tokens: bool
    token_schema: int = tokens.SCHEMA
    action_space: Literal["wrist_waypoints"] = "wrist_waypoints"
    """How outputs map to an ``ActionChunk``: see ``potvla.robots.g1.model.waypoints``."""
    vocabulary: list[str]
    seconds: dict[str, float]
    """For each prompt, and for each subtask type, the 99th percentile of its demonstrations' length."""
    training: dict[str, Any]
    """The training options and data counts."""


class PolicyInfo(StrictModel):
    """The properties of a local or remote policy. The defaults describe an unmodified upstream server."""

    uses_tokens: bool = False
    token_schema: int = tokens.SCHEMA
    seconds: dict[str, float] = Field(default_factory=dict)
    dt: float = Field(1 / 30, gt=0, le=1)
    """Seconds between the actions of a chunk."""


def is_lerobot_checkpoint(directory: Path) -> bool:
    """Return whether ``directory`` is a checkpoint of ``lerobot-train``."""
    return (directory / "config.json").exists() and not (directory / METADATA_FILE).exists()


def read_metadata(directory: Path) -> CheckpointMetadata:
    if is_lerobot_checkpoint(directory):
        raise PotvlaError(
            f"{directory}: a GR00T checkpoint runs behind `potvla serve`; then give --policy groot://HOST:PORT"
        )
    metadata = validate_model(
        CheckpointMetadata, read_json(directory / METADATA_FILE, 2**20), directory / METADATA_FILE
    )
    if metadata.uses_tokens and metadata.token_schema != tokens.SCHEMA:
        raise PotvlaError(
            f"{directory / METADATA_FILE}: token_schema: trained on {metadata.token_schema}, expected {tokens.SCHEMA}"
        )
    return metadata
