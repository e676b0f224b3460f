"""An upstream GR00T N1.7 checkpoint of the real classes, tiny and randomly initialized."""

import torch
from lerobot.policies.groot.groot_n1_7 import GR00TN17
from random_models import make_groot_config


def save_tiny_groot(directory):
    config = make_groot_config(directory / "backbone", tiny=True, tiny_depth=1)
    torch.manual_seed(0)
    GR00TN17(config, load_backbone_weights=False).save_pretrained(directory / "stock")
    return directory / "stock"
