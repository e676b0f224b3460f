"""The small policy: a compact image and word encoder with the GR00T action head."""

from collections.abc import Mapping

import torch
from lerobot.policies.groot.groot_n1_7 import CategorySpecificLinear, GR00TN17Config
from torch import Tensor, nn
from transformers import BatchFeature

from potvla.learning.head import ObjectTokenHead
from potvla.learning.standardise import Standardiser
from potvla.policies import inputs
from potvla.robots.g1.model import waypoints
from potvla.tokens import MODEL_KEYS

_ENCODING, _PATCHES = 48, 12


def make_head_config(width: int, layers: int, action_size: int) -> GR00TN17Config:
    dit = GR00TN17Config().diffusion_model_cfg | {
        "num_layers": layers,
        "num_attention_heads": 4,
        "attention_head_dim": width // 4,
        "output_dim": width,
        "dropout": 0.0,
    }
    return GR00TN17Config(
        hidden_size=width,
        input_embedding_dim=width,
        backbone_embedding_dim=_ENCODING,
        diffusion_model_cfg=dit,
        vl_self_attention_cfg=None,
        max_state_dim=inputs.STATE_SIZE,
        max_action_dim=action_size,
        action_horizon=waypoints.STEPS,
        max_seq_len=waypoints.STEPS,
        max_num_embodiments=1,
        state_dropout_prob=0.0,
    )


class PolicyNetwork(nn.Module):
    """Maps raw inputs to waypoints. Only the ``varying`` channels are learned; the others are constant."""

    def __init__(self, width: int, layers: int, words: int, varying: Tensor, uses_tokens: bool) -> None:
        super().__init__()
        self.head = ObjectTokenHead(make_head_config(width, layers, int(varying.sum())), uses_tokens)
        for module in self.head.modules():
            if isinstance(module, CategorySpecificLinear):
                module.__class__ = _SingleEmbodimentLinear
        self.eyes = nn.Sequential(
            nn.Conv2d(3, 16, 3, 3), nn.GELU(), nn.Conv2d(16, 32, 2, 2), nn.GELU(), nn.Conv2d(32, _ENCODING, 2, 2)
        )
        self.places = nn.Parameter(0.1 * torch.randn(_PATCHES, _ENCODING))
        self.words = nn.Embedding(words + 1, _ENCODING)
        self.state = Standardiser(torch.zeros(inputs.STATE_SIZE), floor=0.03)
        knee = torch.zeros(waypoints.CHANNELS)
        knee[waypoints.BASE_VELOCITY] = 0.05
        for side in waypoints.TRANSLATION:
            knee[waypoints.TRANSLATION[side]], knee[waypoints.ROTATION[side]] = 0.012, 0.08
        self.action = Standardiser(knee[varying])
        self.register_buffer("placement", torch.eye(waypoints.CHANNELS)[varying])
        self.register_buffer("constants", torch.zeros(waypoints.CHANNELS))

    def fit_statistics(self, data: Mapping[str, Tensor]) -> None:
        self.state.fit_statistics(data["state"])
        self.action.fit_statistics(data["action"] @ self.placement.T)
        self.constants.copy_(data["action"][0, 0] * (1 - self.placement.sum(dim=0)))
        if self.head.branch is not None:
            self.head.branch.standardise.fit_statistics(data["object_x_t_obj"][data["object_token_mask"]])

    def forward(self, batch: Mapping[str, Tensor]) -> Tensor:
        """Return (B, STEPS, CHANNELS) waypoints, with the flow started from the noise's mean."""
        start = torch.zeros(len(batch["state"]), waypoints.STEPS, len(self.placement))
        standard = self.head.get_action(*self._encode(batch), noise=start)["action_pred"]
        return self.action.restore_values(standard) @ self.placement + self.constants

    def compute_loss(self, batch: Mapping[str, Tensor]) -> Tensor:
        backbone_output, action_input = self._encode(batch)
        with torch.autocast("cpu", enabled=False):
            action_input["action"] = self.action(batch["action"] @ self.placement.T)
        action_input["action_mask"] = torch.ones_like(action_input["action"])
        return self.head(backbone_output, action_input)["loss"]

    def _encode(self, batch: Mapping[str, Tensor]) -> tuple[BatchFeature, BatchFeature]:
        image = batch["image"].permute(0, 3, 1, 2).float() / 128 - 1
        patches = self.eyes(image).flatten(2).transpose(1, 2) + self.places
        words = batch["words"]
        is_image = nn.functional.pad(torch.zeros_like(words, dtype=torch.bool), (_PATCHES, 0), value=True)
        backbone_output = {
            "backbone_features": torch.cat([patches, self.words(words)], dim=1),
            "backbone_attention_mask": nn.functional.pad(words > 0, (_PATCHES, 0), value=True),
            "image_mask": is_image,
        }
        action_input = {
            "state": self.state(batch["state"])[:, None],
            "embodiment_id": torch.zeros(len(words), dtype=torch.long),
            **{key: batch[key] for key in MODEL_KEYS if key in batch},
        }
        return BatchFeature(backbone_output), BatchFeature(action_input)


class _SingleEmbodimentLinear(CategorySpecificLinear):
    """Avoids upstream's per-sample copy of the weights; with one embodiment the result is the same."""

    def forward(self, x: Tensor, cat_ids: Tensor) -> Tensor:
        return x @ self.W[0] + self.b[0]
