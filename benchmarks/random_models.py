"""Configurations and processors for randomly initialized GR00T, SAM and OWLv2 models, at full size or tiny."""

import string
from pathlib import Path
from typing import Any

import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from potvla.perception.sam2_inference import set_input_size

SPECIAL_TOKENS = ["<pad>", "<unk>", "<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>"]
CHAT_TEMPLATE = (
    "{% for part in messages[0].content %}{% if part.type == 'image' %}<|vision_start|><|image_pad|><|vision_end|>"
    "{% else %}{{ part.text }}{% endif %}{% endfor %}"
)


def make_groot_config(backbone_directory: Path, tiny: bool, tiny_depth: int = 3) -> Any:
    """Writes the backbone's configuration and processor, with a word-level tokenizer for the gated one."""
    from lerobot.policies.groot import groot_n1_7  # The SAM functions must work without the train extra.

    vocabulary = {word: index for index, word in enumerate([*SPECIAL_TOKENS, "put", "the", "box"])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        pad_token="<pad>",
        unk_token="<unk>",
        extra_special_tokens=SPECIAL_TOKENS[2:],
        chat_template=CHAT_TEMPLATE,
    ).save_pretrained(backbone_directory)
    size = {"shortest_edge": 32**2, "longest_edge": (64 if tiny else 4096) ** 2}
    transformers.Qwen2VLImageProcessor(patch_size=16, size=size).save_pretrained(backbone_directory)
    transformers.Qwen3VLVideoProcessor().save_pretrained(backbone_directory)
    backbone = _make_tiny_backbone_config(tiny_depth) if tiny else groot_n1_7._cosmos_reason2_qwen3_vl_config()
    backbone.update({"image_token_id": 2, "video_token_id": 3, "vision_start_token_id": 4, "vision_end_token_id": 5})
    backbone.save_pretrained(backbone_directory)
    config = groot_n1_7.GR00TN17Config(model_name=str(backbone_directory))
    if not tiny:
        return config
    attention = {"num_attention_heads": 2, "attention_head_dim": 16, "dropout": 0.0}
    return groot_n1_7.GR00TN17Config(
        model_name=config.model_name, select_layer=tiny_depth,
        backbone_embedding_dim=32, hidden_size=32, input_embedding_dim=32,
        diffusion_model_cfg=config.diffusion_model_cfg | attention | {"num_layers": 4, "output_dim": 32},
        vl_self_attention_cfg=config.vl_self_attention_cfg | attention | {"num_layers": 1},
        action_horizon=8, state_dropout_prob=0.0,
    )  # fmt: skip


def _make_tiny_backbone_config(depth: int) -> Any:
    """``depth`` is the number of vision blocks, of decoder layers and of key heads."""
    rope = {"mrope_interleaved": True, "mrope_section": [4, 2, 2], "rope_type": "default"}
    sizes = {"hidden_size": 32, "intermediate_size": 32}
    return transformers.Qwen3VLConfig(
        tie_word_embeddings=True,
        text_config=sizes | {"vocab_size": 16, "num_hidden_layers": depth, "num_attention_heads": 2 * depth,
                             "num_key_value_heads": depth, "head_dim": 16, "rope_scaling": rope},
        vision_config=sizes | {"depth": depth, "num_heads": 2, "out_hidden_size": 32, "num_position_embeddings": 16,
                               "deepstack_visual_indexes": list(range(depth))},
    )  # fmt: skip


def make_sam3(tiny: bool) -> tuple[Any, Any]:
    """Returns a processor, with a character-level tokenizer for the gated one, and a float32 model."""
    tokenizer = _make_letter_tokenizer()
    config, image_size = transformers.Sam3Config(), 1008
    if tiny:
        sizes, image_size = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 32}, 112
        backbone = {"num_hidden_layers": 2, "image_size": 112, "pretrain_image_size": 112, "window_size": 4}
        backbone |= sizes | {"global_attn_indexes": [1], "model_type": "sam3_vit_model"}
        text = {"num_hidden_layers": 1, "vocab_size": len(tokenizer), "projection_dim": 32}
        text |= {"max_position_embeddings": 32}
        config = transformers.Sam3Config(
            vision_config={"backbone_config": backbone, "fpn_hidden_size": 32},
            text_config=sizes | text,
            geometry_encoder_config=sizes | {"num_layers": 1},
            detr_encoder_config=sizes | {"num_layers": 2},
            detr_decoder_config=sizes | {"num_layers": 2, "num_queries": 3},
            mask_decoder_config={"hidden_size": 32, "num_attention_heads": 2},
        )
    image_processor = transformers.Sam3ImageProcessor(size={"height": image_size, "width": image_size})
    return transformers.Sam3Processor(image_processor, tokenizer), transformers.Sam3Model(config).eval()


def make_sam2() -> tuple[Any, Any]:
    """Returns a processor and a float32 model of the size of sam2.1-hiera-tiny."""
    config = transformers.Sam2VideoConfig()
    set_input_size(config)
    return transformers.Sam2ImageProcessor(), transformers.Sam2VideoModel(config).eval()


def make_tiny_owlv2() -> tuple[Any, Any]:
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 32, "num_hidden_layers": 1}
    tokenizer = _make_letter_tokenizer()
    config = transformers.Owlv2Config(
        text_config=sizes | {"vocab_size": len(tokenizer)}, vision_config=sizes | {"image_size": 64}, projection_dim=32
    )
    image_processor = transformers.Owlv2ImageProcessor(size={"height": 64, "width": 64})
    return transformers.Owlv2Processor(image_processor, tokenizer), transformers.Owlv2ForObjectDetection(config).eval()


def _make_letter_tokenizer() -> Any:
    """OWLv2 takes a query that starts with token 0 for padding."""
    letters = string.ascii_lowercase
    words = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    return transformers.CLIPTokenizer(vocab={word: index for index, word in enumerate(words)}, merges=[])
