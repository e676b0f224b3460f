"""The baselines of ``cli_latency.py``: one thread reads every image with OpenCV, and ``plain.py`` lifts the masks."""

import json
import sys
from base64 import b64decode
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import plain


def lift_masks(camera: dict, T_base_cam: list, depth: np.ndarray, masks: list[np.ndarray]) -> None:
    frame = SimpleNamespace(camera=SimpleNamespace(**camera), T_base_cam=np.reshape(T_base_cam, (4, 4)), depth=depth)
    for mask in masks:
        plain.lift(frame, mask)


def decode_image(data: bytes) -> np.ndarray:
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)


def verify(root: Path) -> None:
    manifest = json.loads((root / "recording.json").read_text())
    for frame in manifest["frames"]:
        _, depth = (decode_image((root / frame[kind]).read_bytes()) for kind in ("color", "depth"))
        masks = [decode_image((root / each["mask"]).read_bytes()) > 0 for each in frame["detections"]]
        lift_masks(manifest["camera"], frame["T_base_cam"], depth, masks)


def annotate(root: Path) -> None:
    """Every frame needs tokens, so the most recent masks are applied to each depth image."""
    import pyarrow.parquet as pq

    camera, masks = json.loads((root / "meta/potvla.json").read_text())["camera"], []
    for table, mask_table in zip(sorted(root.glob("data/*/*")), sorted(root.glob("masks/*")), strict=True):
        mask_rows = [row for row in pq.read_table(mask_table).to_pylist() if row["mask"]]
        for index, row in enumerate(pq.read_table(table).to_pylist()):
            _, depth = map(decode_image, (row["observation.images.head"]["bytes"], b64decode(row["potvla.depth"])))
            masks = [decode_image(each["mask"]) > 0 for each in mask_rows if each["frame_index"] == index] or masks
            lift_masks(camera, row["potvla.T_base_cam"], depth, masks)


def import_bag(path: Path, output_directory: Path) -> None:
    """Only writes the images: no matching, pose or validation."""
    from rosbags.highlevel import AnyReader

    output_directory.mkdir(exist_ok=True)
    with AnyReader([path]) as reader:
        for index, (connection, _, raw) in enumerate(reader.messages()):
            if connection.topic.endswith("image_raw"):
                message = reader.deserialize(raw, connection.msgtype)
                is_color = message.encoding == "rgb8"
                pixels = message.data.view("u1" if is_color else "u2").reshape(message.height, message.width, -1)
                image = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if is_color else pixels
                cv2.imwrite(str(output_directory / f"{index}.{'jpg' if is_color else 'png'}"), image)


def import_directory(root: Path, output_directory: Path) -> None:
    output_directory.mkdir(exist_ok=True)
    for kind, suffix in (("rgb", "jpg"), ("depth", "png")):
        for path in (root / kind).iterdir():
            cv2.imwrite(str(output_directory / f"{path.stem}.{suffix}"), decode_image(path.read_bytes()))


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(Path, sys.argv[2:]))
    print("{}")
