"""Text reports and contact sheets."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from potvla import Observation

from .episode import Episode
from .runner import Result
from .transforms import Array

TILE_SIZE = (320, 240)


def format_parameters(result: Result) -> str:
    values = {key: f"{value:.3g}" if isinstance(value, float) else value for key, value in result.parameters.items()}
    return " ".join(f"{key}={value}" for key, value in values.items())


def print_table(results: list[Result], title: str, get_group: Callable[[Result], str | float]) -> None:
    """Print the counts of endings, false dones and missed dones in each group."""
    print(f"\n{title:28}{'endings':>8}{'false':>7}{'missed':>8}")
    for group in sorted({get_group(result) for result in results}):
        members = [result for result in results if get_group(result) == group]
        missed_count = sum(r.is_missed_done for r in members) if any(r.is_success for r in members) else "-"
        print(f"{group!s:28}{len(members):8}{sum(r.is_false_done for r in members):7}{missed_count:>8}")


def print_report(results: list[Result]) -> None:
    """Print each wrong ending, the tables and the totals."""
    for result in results:
        if result.is_false_done or result.is_missed_done:
            error_name = "false done" if result.is_false_done else "missed done"
            print(f"seed {result.seed} {result.kind}: {error_name}\n  {format_parameters(result)}")
            if result.is_false_done:
                print(f"  first false: {result.first_false_frame}")
            print(f"  last: {result.frames[-1]}")
    print_table(results, "kind", lambda result: result.kind)
    print_table(results, "hand data", lambda result: result.parameters["hand_data"])
    print_table(results, "frame rate (Hz)", lambda result: result.parameters["frame_rate"])
    false_count, missed_count = sum(r.is_false_done for r in results), sum(r.is_missed_done for r in results)
    success_count, frame_count = sum(r.is_success for r in results), sum(len(r.frames) for r in results)
    print(f"\nfalse done: {false_count} of {len(results)} endings ({false_count / len(results):.2%})")
    print(f"missed done: {missed_count} of {success_count} successes ({missed_count / max(success_count, 1):.2%})")
    print(
        f"CPU time per ending: {np.mean([r.render_seconds for r in results]):.3f} s generation, "
        f"{np.mean([r.monitor_seconds for r in results]):.3f} s monitor ({frame_count / len(results):.0f} frames)"
    )


def draw_tile(observation: Observation, caption: str) -> Array:
    """Return the colour image shaded by the depth gradient, with black holes and white mask outlines."""
    depth = observation.depth.astype(np.float32)
    slope_y, slope_x = np.gradient(cv2.medianBlur(depth, 5))
    shade = (0.85 + 0.3 * np.tanh((slope_x + slope_y) / 8)) * (depth > 0)
    tile = (observation.color * shade[..., None]).clip(0, 255).astype(np.uint8)
    tile = cv2.resize(tile, TILE_SIZE, interpolation=cv2.INTER_NEAREST)
    for detection in observation.detections:
        mask = cv2.resize(detection.mask.astype(np.uint8), TILE_SIZE, interpolation=cv2.INTER_NEAREST)
        cv2.drawContours(tile, cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0], -1, (255, 255, 255))
    tile[:16] = 0
    return cv2.putText(tile, caption, (3, 12), cv2.FONT_HERSHEY_SIMPLEX, 0.4, (255, 255, 255), 1, cv2.LINE_AA)


def write_contact_sheet(episode: Episode, result: Result, output_path: Path) -> None:
    """Write 12 evenly spaced frames with their verdicts as one image."""
    observations = list(episode.generate_observations())
    tiles = []
    for index in np.linspace(0, len(observations) - 1, 12).round().astype(int):
        frame = result.frames[index]
        tiles.append(draw_tile(observations[index], f"{frame.time:.2f} s {frame.status} {frame.reason}"))
    Image.fromarray(np.vstack([np.hstack(tiles[start : start + 4]) for start in (0, 4, 8)])).save(output_path)
