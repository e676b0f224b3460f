"""Tells a segmenter what to look for in a frame, and where."""

import math

from potvla.memory.object_memory import ObjectMemory
from potvla.perception.depth_frame import DepthFrame
from potvla.perception.segmenter import Prompt, PromptKind
from potvla.perception.visibility import Visibility, project_box


def create_prompts(memory: ObjectMemory, frame: DepthFrame) -> list[Prompt]:
    """Return one prompt for each object, for a frame that ``memory`` has not taken in yet."""
    prompts, hints, bindings = [], memory.get_hints(frame), memory.bindings
    for name, spec in memory.specs.items():
        if track := bindings.get(name):
            left, top, right, bottom = bounds = project_box(frame, track.box)
            box = bounds if left < right and top < bottom else None
            is_located = box is not None and track.test_visibility(frame) is Visibility.DEPTH_ONLY
            prompts.append(
                Prompt(name, spec.query, box, kind=PromptKind.LOCATED if is_located else PromptKind.PREDICTED)
            )
        else:
            prompt = hints[name].create_prompt(frame) if name in hints else Prompt(name, spec.query)
            kind = PromptKind.LOCATED if name in hints else PromptKind.PREDICTED
            prompts.append(prompt._replace(kind=PromptKind.INITIAL if memory.segmented_t == -math.inf else kind))
    return prompts
