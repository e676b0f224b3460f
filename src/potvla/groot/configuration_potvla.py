"""The options of ``--policy.type=potvla``: those of ``groot``, and those below."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from lerobot.configs import PreTrainedConfig
from lerobot.policies.groot.configuration_groot import GrootConfig

from potvla import tokens
from potvla.data.episode import ACTION, STATE
from potvla.data.info import get_feature_names, is_depth


@PreTrainedConfig.register_subclass("potvla")
@dataclass
class PotvlaConfig(GrootConfig):
    # False gives upstream's model, which is the direct baseline.
    object_tokens: bool = True
    # The output directory of `potvla annotate`. The default is beside the data set.
    sidecars: str | None = None
    # Reduces the action head's activation memory, and adds about a third to its training time.
    gradient_checkpointing: bool = False
    # Predicts chunks with fused weights and static shapes, as one CUDA graph. None enables it on CUDA only.
    static_inference: bool | None = None
    # Upstream's default uploads the checkpoint.
    push_to_hub: bool = False

    # At inference, each replaces that part of `monitor_setup`.
    task_file: str | None = None
    calibration: str | None = None
    segmenter: str | None = None
    segmenter_model: str | None = None

    # Recorded from the sidecars: the plans, the calibration and the arm that produce tokens at inference.
    monitor_setup: str | None = None
    # Recorded from the data set, so that `potvla serve` can map the state and action vectors.
    token_schema: int = tokens.SCHEMA
    state_names: list[str] = field(default_factory=list)
    action_names: list[str] = field(default_factory=list)
    depth_keys: list[str] = field(default_factory=list)
    fps: float | None = None

    @property
    def action_feature_names(self) -> list[str]:
        """LeRobot's name for them. ``lerobot-rollout`` orders the robot's joints by it."""
        return self.action_names

    @action_feature_names.setter
    def action_feature_names(self, names: list[str]) -> None:
        self.action_names = names

    def validate_features(self) -> None:
        """Depth is the monitor's input and not the model's, so LeRobot must not require it as a camera."""
        for key in self.depth_keys:
            (self.input_features or {}).pop(key, None)
        super().validate_features()

    def get_base_directory(self) -> Path:
        """Return the local directory of the base model's JSON files, which upstream ignores for a name on the Hub."""
        path = Path(self.base_model_path).expanduser()
        return path if path.exists() else Path(snapshot_download(self.base_model_path, allow_patterns="*.json"))

    def set_dataset_feature_metadata(self, features: dict[str, dict[str, Any]]) -> None:
        self.state_names, self.action_names = (get_feature_names(features.get(key, {})) for key in (STATE, ACTION))
        self.depth_keys = [key for key, feature in features.items() if is_depth(key, feature)]
