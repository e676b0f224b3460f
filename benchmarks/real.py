"""Accuracy on the real recordings, beside the plain recipe."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import plain
import scenes

from potvla.geometry import Array, transform_points
from potvla.monitor import Monitor
from potvla.observation import Observation


def measure_sides(observation: Observation) -> Array:
    """Each object's sides, the two level ones sorted."""
    objects = Monitor(scenes.every_stack(observation)).update(observation).objects.values()
    return np.array([[*sorted(state.box.extent[:2]), state.box.extent[2]] for state in objects])


def measure_baseline_sides(observation: Observation) -> Array:
    return np.array([(box := plain.lift(observation, found.mask)).high - box.low for found in observation.detections])


def measure_spill_changes(measure: Callable[[Observation], Array] = measure_sides) -> Array:
    """For each object of the table-top scenes, the largest change of a side when its mask spills by 3 pixels."""
    frames = map(scenes.tabletop, range(45))
    return np.concatenate([np.abs(measure(scenes.spilled(frame)) - measure(frame)).max(axis=1) for frame in frames])


def find_stacks(frame: Observation) -> set[tuple[int, int]]:
    readings = Monitor(scenes.every_stack(frame)).update(frame).readings
    return {(int(r.objects[0].split()[1]), int(r.objects[1].split()[1])) for r in readings if r.holds}


def find_baseline_stacks(frame: Observation) -> set[tuple[int, int]]:
    boxes = {int(found.query.split()[1]): plain.lift(frame, found.mask) for found in frame.detections}
    return {(a, b) for a in boxes for b in boxes if a != b and plain.supported(boxes[a], boxes[b])}


def compare_cluttered_stacks(find: Callable[[Observation], set[tuple[int, int]]] = find_stacks) -> tuple[set, set]:
    """Return the (scene, upper, lower) stacks that ``find`` gives in ``tabletop_test``, and the labelled ones."""
    found, expected = set(), set()
    for name, frame, labels in scenes.load_test_scenes():
        found |= {(name, f"object {upper}", f"object {lower}") for upper, lower in find(frame)}
        expected |= {(name, *pair) for pair in labels}
    return found, expected


def track_twins(
    closer: str | None = None, order: Array | None = None, name: str = "twin_canisters"
) -> tuple[int, Array]:
    """Sightings, of two a frame, that are swapped or lost; and the axis error of each canister in each frame."""
    frames, feet, which = scenes.canisters(closer, name)
    monitor, first, wrong, errors = Monitor(scenes.watching({"a": "canister", "b": "canister"})), {}, 0, []
    for t, index in enumerate(range(len(frames)) if order is None else order):
        frame = replace(frames[index], t=float(t))
        for state in monitor.update(frame).objects.values():
            shown = None if state.detection is None else which[index][state.detection]
            if shown is not None:
                first.setdefault(state.name, shown)
            wrong += shown is None or shown != first[state.name]
            if state.box:
                errors.append(
                    np.linalg.norm(
                        (transform_points(frame.T_world_base, state.box.centre) - feet[first[state.name]])[:2]
                    )
                )
    return wrong, np.array(errors)


def track_baseline_twins(closer: str | None = None) -> tuple[int, Array]:
    """It has no identity, so its names go by the order of the masks. Its error is to the canister that it lifted."""
    frames, feet, which = scenes.canisters(closer)
    lifted = [
        (f, plain.lift(f, d.mask), i)
        for f, order in zip(frames, which, strict=True)
        for d, i in zip(f.detections, order, strict=True)
    ]
    errors = [
        np.linalg.norm((transform_points(f.T_world_base, box.centroid) - feet[i])[:2]) for f, box, i in lifted if box
    ]
    return sum(2 * (order != which[0]) for order in which), np.array(errors)


def main() -> None:
    true = {(scene, *pair) for scene, pairs in scenes.STACKS.items() for pair in pairs}
    scored = {scene: scenes.tabletop(scene) for scene in range(45) if scene not in scenes.LEANING}
    pairs = sum(len(frame.detections) * (len(frame.detections) - 1) for frame in scored.values())
    judges = {
        "potvla": (measure_sides, find_stacks, track_twins),
        "plain recipe": (measure_baseline_sides, find_baseline_stacks, track_baseline_twins),
    }
    for name, (measure, find, follow) in judges.items():
        median, tenth = np.percentile(1000 * measure_spill_changes(measure), (50, 90))
        print(f"{name}\n  change of a side under 3 px of spill: median {median:.0f}, 90th percentile {tenth:.0f} mm")
        for spill in (0, 3):
            found = {(scene, *pair) for scene, frame in scored.items() for pair in find(scenes.spilled(frame, spill))}
            print(f"  stacks, {spill} px of spill: {len(found & true)} of {len(true)}", end="; ")
            print(f"{len(found - true)} false among {pairs - len(true)} other pairs")
        for closer in (None, "shrunk", "pasted"):
            wrong, errors = follow(closer)
            median, mean, worst = 1000 * np.array([np.median(errors), errors.mean(), errors.max()])
            print(f"  twins, {closer or 'as recorded'}: {wrong} of 36 swapped or lost", end="; ")
            print(f"axis error: median {median:.1f}, mean {mean:.1f}, worst {worst:.1f} mm")
        found, expected = compare_cluttered_stacks(find)
        print(f"  cluttered stacks: {len(found & expected)} of {len(expected)}; {len(found - expected)} false")
    wrong, errors = track_twins(name="twin_canisters_close")
    print(f"close twins: {wrong} swapped; mean {1000 * errors.mean():.1f}, worst {1000 * errors.max():.1f} mm")


if __name__ == "__main__":
    main()
