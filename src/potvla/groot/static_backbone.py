"""GR00T's Qwen3-VL backbone with static shapes and no host synchronization."""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from potvla.groot.static_layers import Attention, Block, Linear, Norm
from potvla.perception.cuda_graphs import autocast_to

PROMPT_BUCKET_SIZE = 32
"""Prompts are padded on the right to a multiple of this, so that prompts of similar length share a graph."""
_PROMPT_CACHE_SIZE = 32
Rows = tuple[tuple[int, ...], ...]


class EncodedPrompt(NamedTuple):
    """All that depends only on the token ids (B, L) and the image grid. Indices refer to the B * L rows."""

    text_embeddings: Tensor
    """Zero in the rows of image tokens."""
    text_cos: Tensor
    text_sin: Tensor
    is_valid: Tensor
    """(B, L); false for padding."""
    image_index: Tensor
    text_index: Tensor
    """Includes the padding."""
    patch_bias: Tensor
    """(images, patches, width): the position embedding plus the bias of the patch embedding."""
    patch_cos: Tensor
    patch_sin: Tensor


class _Merger:
    """Maps each 2 x 2 group of patches to one token of the language model."""

    def __init__(self, module: nn.Module, dtype: torch.dtype) -> None:
        self._norm = Norm.from_module(module.norm)
        self._input, self._output = (Linear.from_modules(dtype, x) for x in (module.linear_fc1, module.linear_fc2))

    def __call__(self, patches: Tensor) -> Tensor:
        normalized = self._norm(patches.view(-1, len(self._norm.weight)))
        return self._output(F.gelu(self._input(normalized.view(-1, self._input.weight.shape[1]))))


class StaticBackbone:
    """A snapshot of ``backbone`` that multiplies in ``dtype``."""

    def __init__(self, backbone: nn.Module, dtype: torch.dtype) -> None:
        self._model, self._dtype = backbone.model.model, dtype
        visual, layers, fuse = backbone.visual, backbone.language_model.layers, partial(Linear.from_modules, dtype)
        self._patch_embedding = Linear(visual.patch_embed.proj.weight.detach().flatten(1).to(dtype), None)
        self._vision_blocks = [
            Block(
                Norm.from_module(block.norm1),
                fuse(block.attn.qkv),
                fuse(block.attn.proj),
                Norm.from_module(block.norm2),
                fuse(block.mlp.linear_fc1),
                fuse(block.mlp.linear_fc2),
            )
            for block in visual.blocks
        ]
        self._merger = _Merger(visual.merger, dtype)
        self._deepstack_mergers = {
            index: _Merger(merger, dtype)
            for index, merger in zip(visual.deepstack_visual_indexes, visual.deepstack_merger_list, strict=True)
        }
        self._text_blocks = [
            Block(
                Norm.from_module(layer.input_layernorm),
                fuse(layer.self_attn.q_proj, layer.self_attn.k_proj, layer.self_attn.v_proj),
                fuse(layer.self_attn.o_proj),
                Norm.from_module(layer.post_attention_layernorm),
                fuse(layer.mlp.gate_proj, layer.mlp.up_proj),
                fuse(layer.mlp.down_proj),
            )
            for layer in layers
        ]
        self._head_norms = [_stack_head_norms(layer.self_attn) for layer in layers]
        self.encode_prompt = lru_cache(_PROMPT_CACHE_SIZE)(self._encode_prompt)
        self._encode_grid = lru_cache(_PROMPT_CACHE_SIZE)(self._compute_grid_embeddings)

    def __call__(self, pixel_values: Tensor, prompt: EncodedPrompt) -> Tensor:
        """Returns the output of the last decoder layer, (B * L, width)."""
        image_tokens, deepstack = self._encode_images(pixel_values, prompt)
        config, rotary = self._model.config.text_config, (prompt.text_cos, prompt.text_sin)
        # Causal attention keeps the padding from the tokens to its left.
        attention = Attention(len(prompt.is_valid), config.num_attention_heads, config.head_dim, is_causal=True)
        residual = prompt.text_embeddings
        update = torch.zeros_like(residual, dtype=self._dtype).index_copy_(0, prompt.image_index, image_tokens)
        for index, (block, head_norm) in enumerate(zip(self._text_blocks, self._head_norms, strict=True)):
            if 0 < index <= len(deepstack):
                residual.index_add_(0, prompt.image_index, deepstack[index - 1].float())
            attend = partial(attention.attend_to_self, rotary=rotary, head_norm=head_norm)
            residual, update = block(residual, update, attend)
        return residual + update

    def _encode_images(self, pixel_values: Tensor, prompt: EncodedPrompt) -> tuple[Tensor, list[Tensor]]:
        image_count, _, width = prompt.patch_bias.shape
        head_count = self._model.config.vision_config.num_heads
        attention = Attention(image_count, head_count, width // head_count)
        attend = partial(attention.attend_to_self, rotary=(prompt.patch_cos, prompt.patch_sin))
        # The clone has no base tensor, on whose shape the compiled code would specialize.
        residual, update = prompt.patch_bias.flatten(0, 1).clone(), self._patch_embedding(pixel_values)
        deepstack = []
        for index, block in enumerate(self._vision_blocks):
            residual, update = block(residual, update, attend)
            if index in self._deepstack_mergers:
                deepstack.append(self._deepstack_mergers[index](residual + update))
        return self._merger(residual + update), deepstack

    def _encode_prompt(self, token_ids: Rows, grid: Rows) -> EncodedPrompt:
        """``token_ids`` has no padding. ``grid`` has one (time, height, width) row per image, all equal."""
        language_model, device = self._model.language_model, self._patch_embedding.weight.device
        length = len(token_ids[0])
        input_ids = F.pad(torch.tensor(token_ids), (0, -length % PROMPT_BUCKET_SIZE))
        is_valid = (torch.arange(input_ids.shape[1]) < length).repeat(len(input_ids), 1)
        is_image = (input_ids == self._model.config.image_token_id) & is_valid
        positions, _ = self._model.get_rope_index(
            input_ids, mm_token_type_ids=is_image.int(), image_grid_thw=torch.tensor(grid)
        )
        embeddings = language_model.embed_tokens(input_ids.to(device)).float() * ~is_image[..., None].to(device)
        cos, sin = language_model.rotary_emb(embeddings, positions.to(device))
        indices = (mask.flatten().nonzero()[:, 0].to(device) for mask in (is_image, ~is_image))
        rows = (x.flatten(0, 1) for x in (embeddings, cos, sin))
        return EncodedPrompt._make((*rows, is_valid.to(device), *indices, *self._encode_grid(grid)))

    def _compute_grid_embeddings(self, grid: Rows) -> tuple[Tensor, Tensor, Tensor]:
        """Records what upstream passes to its first vision block when every pixel value is zero."""
        visual, weight = self._model.visual, self._patch_embedding.weight
        recorded: list[Tensor] = []

        def record_inputs(_: nn.Module, args: tuple[Tensor, ...], kwargs: dict[str, Any]) -> None:
            recorded.extend(x.float() for x in (args[0], *kwargs["position_embeddings"]))

        grid_thw = torch.tensor(grid, device=weight.device)
        zeros = weight.new_zeros(int(grid_thw.prod(1).sum()), weight.shape[1])
        hook = visual.blocks[0].register_forward_pre_hook(record_inputs, with_kwargs=True)
        with hook, autocast_to(self._dtype, weight.device):
            visual(zeros, grid_thw=grid_thw)
        bias, cos, sin = recorded
        return bias.unflatten(0, (len(grid), -1)), cos, sin


def _stack_head_norms(attention: nn.Module) -> Norm:
    """Returns one RMSNorm for the query and key heads together, with a row of weights per head."""
    query, key, config = Norm.from_module(attention.q_norm), Norm.from_module(attention.k_norm), attention.config
    weights = [query.weight] * config.num_attention_heads + [key.weight] * config.num_key_value_heads
    return query._replace(weight=torch.stack(weights))
