"""A model in this process, through transformers. It needs the ``local`` extra."""

import json
import threading
from collections.abc import Sequence
from typing import Any

from potvla.errors import PotvlaError, needs_extra
from potvla.language.model import ChatMessage, Schema

with needs_extra("local"):
    import llguidance
    import llguidance.hf
    import torch
    import transformers
    from PIL import Image

_MAX_TOKEN_COUNT = 1000
_UNFORCED = '%llguidance {"no_forcing": true}\n'
_SPACING = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False}


class LocalModel:
    """A chat model, with or without vision. It decodes greedily, among the tokens that the schema allows."""

    def __init__(self, name: str, supports_images: bool = True) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            self._vision = hasattr(config, "vision_config")
            reader = transformers.AutoProcessor if self._vision else transformers.AutoTokenizer
            family = transformers.AutoModelForImageTextToText if self._vision else transformers.AutoModelForCausalLM
            self._reader = reader.from_pretrained(name, trust_remote_code=False)
            model = family.from_pretrained(name, use_safetensors=True, trust_remote_code=False)
        except (OSError, ValueError, RuntimeError, ImportError) as error:
            raise PotvlaError(f"cannot load {name}: {str(error).strip().splitlines()[0]}") from None
        if not self._reader.chat_template:
            raise PotvlaError(f"{name}: expected an instruction-tuned model, but it has no chat template")
        self._name, self.supports_images = name, supports_images and self._vision
        self._model = model.to("cuda" if torch.cuda.is_available() else "cpu").eval()
        self._tokenizer = getattr(self._reader, "tokenizer", self._reader)
        self._vocabulary = llguidance.hf.from_tokenizer(self._tokenizer)
        self._lock = threading.Lock()
        self._cache: Any = None
        self._cached: list[int] = []
        """The tokens in the cache, if it holds no image."""

    def generate_reply(self, messages: Sequence[ChatMessage], schema: Schema) -> str:
        rule = f"start: %json {json.dumps({**schema, 'x-guidance': _SPACING})}"
        # ``matcher`` masks the logits; ``ahead`` finds forced tokens, which are fed in one pass.
        matcher, ahead = (
            llguidance.LLMatcher(self._vocabulary, text, log_level=0) for text in (_UNFORCED + rule, rule)
        )
        output_tokens: list[int] = []
        with self._lock, torch.inference_mode():
            try:
                logits = self._read(messages)
                while not matcher.is_stopped() and len(output_tokens) < _MAX_TOKEN_COUNT:
                    allowed = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)
                    chosen = int(logits[: len(allowed)].cpu().masked_fill(allowed == 0, -torch.inf).argmax())
                    ahead.consume_token(chosen)
                    forced = ahead.compute_ff_tokens()
                    # The tokenization of closing brackets decides whether a list continues, so it is not forced.
                    forced = forced if any(map(str.isalnum, self._tokenizer.decode(forced))) else []
                    ahead.consume_tokens(forced)
                    matcher.consume_tokens([chosen, *forced])
                    output_tokens += [chosen, *forced]
                    logits = self._feed([chosen, *forced])
            except (ValueError, RuntimeError, IndexError) as error:
                self._cached = []
                raise PotvlaError(f"{self._name} failed: {error}") from None
        return str(self._tokenizer.decode(output_tokens, skip_special_tokens=True))

    def _read(self, messages: Sequence[ChatMessage]) -> Any:
        """Return the logits after the prompt, reusing the KV cache for the prefix shared with the last prompt."""
        inputs = self._reader.apply_chat_template(
            [self._message(message) for message in messages],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        )
        tokens, shared = inputs["input_ids"][0].tolist(), 0
        if self._vision:
            self._cache = None
            return self._forward(**inputs.to(self._model.device, self._model.dtype))
        while shared < min(len(tokens) - 1, len(self._cached)) and tokens[shared] == self._cached[shared]:
            shared += 1
        if not shared or any(self._cache.is_sliding):  # A sliding-window cache has dropped the prefix.
            self._cache, shared = None, 0
        elif shared < len(self._cached):
            self._cache.crop(shared - len(self._cached))
        del self._cached[shared:]
        return self._feed(tokens[shared:])

    def _feed(self, tokens: list[int]) -> Any:
        self._cached += [] if self._vision else tokens
        return self._forward(input_ids=torch.tensor([tokens], device=self._model.device))

    def _forward(self, **inputs: Any) -> Any:
        output = self._model(**inputs, past_key_values=self._cache, use_cache=True, logits_to_keep=1)
        self._cache = output.past_key_values
        return output.logits[0, -1].float()

    def _message(self, message: ChatMessage) -> dict[str, Any]:
        if not self._vision:
            return {"role": message.role, "content": message.text}
        shown = [Image.fromarray(message.image)] if self.supports_images and message.image is not None else []
        parts = [{"type": "image", "image": image} for image in shown]
        return {"role": message.role, "content": [*parts, {"type": "text", "text": message.text}]}
