"""Loads a checkpoint of ``lerobot-train`` for ``potvla serve``."""

from pathlib import Path

import numpy as np
import torch
from lerobot.configs import PreTrainedConfig
from lerobot.policies import make_pre_post_processors
from peft import PeftConfig, PeftModel

from potvla import tokens
from potvla.data.episode import ACTION, STATE
from potvla.errors import PotvlaError
from potvla.files import read_json
from potvla.geometry import Array
from potvla.groot.configuration_potvla import PotvlaConfig
from potvla.groot.modeling_potvla import PotvlaPolicy
from potvla.policies.checkpoint import PolicyInfo
from potvla.policies.remote.checkpoint_layout import make_layout
from potvla.policies.remote.messages import ActionRequest


class GrootInferencePolicy:
    """Reads the checkpoint's own cameras and joints, in the units of its data set."""

    def __init__(self, directory: Path) -> None:
        if read_json(directory / "config.json", 2**24).get("type") != "potvla":
            raise PotvlaError(f"{directory}: expected a checkpoint of `lerobot-train --policy.type=potvla`")
        config = PreTrainedConfig.from_pretrained(directory)
        cameras = {key: feature for key, feature in config.image_features.items() if key not in config.depth_keys}
        self._state_names = _get_channel_names(config.state_names, STATE, config.input_features[STATE].shape[0])
        self._action_names = _get_channel_names(config.action_names, ACTION, config.output_features[ACTION].shape[0])
        self.layout = make_layout(list(cameras), self._state_names, self._action_names)
        self._feature_by_camera = dict(zip(self.layout.cameras, cameras, strict=True))
        self.info = PolicyInfo(uses_tokens=config.object_tokens, token_schema=config.token_schema, dt=1 / config.fps)
        # The weights load on the CPU, so that the GPU never holds their float32 copy.
        config.device, config.gradient_checkpointing = "cpu", False
        self._policy = _load_weights(directory, config)
        if config.use_bf16:
            for name, parameter in self._policy.named_parameters():
                if parameter.ndim > 1 and ".branch." not in name:
                    parameter.data = parameter.data.to(torch.bfloat16)
        config.device = "cuda" if torch.cuda.is_available() else "cpu"
        self._policy.to(config.device)
        self._preprocessor, self._postprocessor = make_pre_post_processors(
            config, str(directory), preprocessor_overrides={"device_processor": {"device": config.device}}
        )
        # The first chunk compiles kernels and captures graphs, so it is computed before the first request.
        images = {
            name: np.zeros((*cameras[key].shape[1:], 3), np.uint8) for name, key in self._feature_by_camera.items()
        }
        state = {key: np.zeros(len(names)) for key, names in self.layout.state.items()}
        actions = self.predict_actions(ActionRequest(images, state, "wait", _make_warm_up_tokens()))
        self.horizon = len(next(iter(actions.values())))

    @torch.inference_mode()
    def predict_actions(self, request: ActionRequest) -> dict[str, Array]:
        state = {
            name: value
            for key, names in self.layout.state.items()
            for name, value in zip(names, request.state[key].tolist(), strict=True)
        }
        images = {
            key: torch.from_numpy(np.array(request.images[name])).permute(2, 0, 1)[None]
            for name, key in self._feature_by_camera.items()
        }
        vector = torch.tensor([[state[name] for name in self._state_names]], dtype=torch.float32)
        batch = self._preprocessor(images | {STATE: vector, "task": [request.text]})
        if request.tokens:
            batch |= {key: torch.tensor(value)[None] for key, value in tokens.get_model_inputs(request.tokens).items()}
        actions = self._postprocessor(self._policy.predict_action_chunk(batch).float().cpu())[0].numpy()
        return {
            key: actions[:, [self._action_names.index(name) for name in names]]
            for key, names in self.layout.action.items()
        }


def _get_channel_names(names: list[str], feature: str, width: int) -> list[str]:
    """Return ``names`` if they identify every channel, and otherwise numbered names."""
    return names if len(names) == len(set(names)) == width else [f"{feature}.{index}" for index in range(width)]


def _load_weights(directory: Path, config: PotvlaConfig) -> PotvlaPolicy:
    """An adapter is merged into its base model, so that static inference applies."""
    if not (directory / "adapter_config.json").exists():
        return PotvlaPolicy.from_pretrained(directory, config=config)
    base = PotvlaPolicy.from_pretrained(PeftConfig.from_pretrained(directory).base_model_name_or_path, config=config)
    return PeftModel.from_pretrained(base, directory, torch_device="cpu").merge_and_unload()


def _make_warm_up_tokens() -> tokens.Tokens:
    features, is_used = np.zeros((tokens.SLOTS, tokens.FEATURES), np.float32), np.arange(tokens.SLOTS) == 0
    return tokens.Tokens(x_t_obj=features, token_mask=is_used, role_ids=is_used.astype(np.int64), metadata={})
