"""SAM as transformers documents it: float32, one prompt at a time, with the image encoded once.

The benchmarks time it, and the tests compare against it.
"""

from collections.abc import Sequence
from typing import Any

import torch
import transformers

from potvla.geometry import Array
from potvla.observation import Detection
from potvla.perception.segmenter import Prompt


@torch.inference_mode()
def run_sam3(processor: Any, model: Any, color: Array, prompts: Sequence[Prompt], min_score: float) -> list[Detection]:
    image = processor(images=color, return_tensors="pt")["pixel_values"]
    features, detections = model.get_vision_features(image.to(model.device)), []
    for query in dict.fromkeys(prompt.query for prompt in prompts):
        text = processor(text=query, return_tensors="pt").to(model.device)
        outputs = model(vision_embeds=features, input_ids=text["input_ids"], attention_mask=text["attention_mask"])
        (result,) = processor.post_process_instance_segmentation(outputs, min_score, target_sizes=[color.shape[:2]])
        detections += [
            Detection(query, mask.bool().cpu().numpy(), float(score))
            for mask, score in zip(result["masks"], result["scores"], strict=True)
        ]
    return detections


@torch.inference_mode()
def run_sam2(processor: Any, model: Any, color: Array, prompts: Sequence[Prompt]) -> list[list[Detection]]:
    """Returns every candidate mask of each prompt."""
    image, size = processor(images=color, return_tensors="pt")["pixel_values"], color.shape[:2]
    features, candidates = model.get_image_embeddings(image.to(model.device)), []
    for prompt in prompts:
        inputs: dict[str, Any] = {"input_boxes": [[list(map(float, prompt.box))]]} if prompt.box else {}
        if prompt.point:
            inputs |= {"input_points": [[[list(map(float, prompt.point))]]], "input_labels": [[[1]]]}
        scaled = processor(original_sizes=[list(size)], return_tensors="pt", **inputs).to(model.device)
        inputs = {key: scaled[key] for key in inputs}
        outputs = model(image_embeddings=features, multimask_output=not prompt.box, **inputs)
        masks = processor.post_process_masks(outputs.pred_masks.cpu(), [size])[0][0].numpy()
        scores = outputs.iou_scores.clamp(0, 1).flatten().tolist()
        candidates.append([Detection(prompt.query, *pair) for pair in zip(masks, scores, strict=True)])
    return candidates


class Sam2Stream:
    """transformers' streaming session for a ``Sam2VideoModel``, from one mask per object in the first frame."""

    def __init__(self, model: Any, color: Array, masks: Sequence[Array]) -> None:
        size = {"height": model.image_size, "width": model.image_size}
        image_processor = transformers.Sam2ImageProcessor(size=size)
        self._model = model
        self._processor = transformers.Sam2VideoProcessor(image_processor, transformers.Sam2VideoVideoProcessor())
        self._session = self._processor.init_video_session(inference_device=model.device)
        names = list(range(len(masks)))
        self._processor.add_inputs_to_inference_session(self._session, 0, names, input_masks=list(masks))
        self.segment_frame(color)

    def segment_frame(self, color: Array) -> Array:
        """Returns the masks (objects, H, W) of the next frame."""
        frame = self._processor(images=color, device=self._model.device, return_tensors="pt")["pixel_values"][0]
        logits = self._model(self._session, frame=frame).pred_masks
        return self._processor.post_process_masks([logits], [color.shape[:2]])[0][:, 0].cpu().numpy()
