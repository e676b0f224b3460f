"""How often a local model's plan is valid and right, and how often a run ends well after its basket is taken away.

The model gets the instruction and the list of the scene's things, and no image. A plan is right if it has the
expected steps and roles, with their types in the expected order. Like things may swap, and steps that only
approach or look may be added. A model wrote the instructions and the expected steps.
"""

import json
import logging
import time
from collections import Counter
from collections.abc import Sequence
from logging.handlers import BufferingHandler

import numpy as np
import tyro

from potvla.bench.perturbations import SPARE_BASKET
from potvla.bench.scenes.builtin import sample_scene
from potvla.bench.task_registry import find_plan
from potvla.bench.trial import Trial, TrialConfig
from potvla.bench.variants import load_variant
from potvla.errors import PotvlaError
from potvla.language.model import ChatMessage, Schema
from potvla.language.planner import Planner

Step = tuple[str, ...]


def move(item: str, role: str, place: str) -> str:
    return f"pick {item}; place {item} {role} {place}"


def into(place: str, *items: str) -> str:
    return "; ".join(move(item, "destination", place) for item in items)


def carry(item: str, role: str, place: str) -> str:
    return f"approach counter; pick {item}; approach desk; place {item} {role} {place}"


HAND_OVER = "pick bottle; handover bottle handover_partner hand"
OPEN, CLOSE = "open handle reference cabinet", "close handle reference cabinet"
CASES = {
    "chip-box-to-basket": {
        "Put the chip box in the basket.": into("basket", "box"),
        "The box belongs in the basket.": into("basket", "box"),
        "Pick up the box.": "pick box",
        "Set the box down next to the basket.": move("box", "reference", "basket"),
    },
    "two-balls-to-basket": {
        "Put both balls in the basket.": into("basket", "ball_1", "ball_2"),
        "Put just one ball in the basket.": into("basket", "ball_1"),
        "Tidy all the balls away into the basket.": into("basket", "ball_1", "ball_2"),
    },
    "stack-cups": {
        "Nest the three cups in one stack.": f"{into('cup_2', 'cup_1')}; {into('cup_1', 'cup_3')}",
        "Put one cup inside another.": into("cup_2", "cup_1"),
        "Take a cup.": "pick cup_1",
    },
    "garments-to-basket": {
        "Put both garments in the laundry basket.": into("basket", "garment_1", "garment_2"),
        "Throw a single garment into the basket.": into("basket", "garment_1"),
    },
    "drawer-place-close": {
        "Open the drawer, put the ball in it, and shut it.": f"{OPEN}; {into('drawer', 'ball')}; {CLOSE}",
        "Open the drawer.": OPEN,
        "Put the ball on top of the cabinet.": move("ball", "support", "cabinet"),
    },
    "drink-handover": {
        "Hand the bottle to the person.": HAND_OVER,
        "Could I have that bottle, please?": HAND_OVER,
    },
    "tabletop-sorting": {
        "Sort the balls into the basket and the cans into the bin.": (
            f"{into('basket', 'ball_1', 'ball_2')}; {into('bin', 'can_1', 'can_2')}"
        ),
        "Put the cans in the bin.": into("bin", "can_1", "can_2"),
        "Drop one ball into the bin.": into("bin", "ball_1"),
        "Leave the cans, and put the balls in the basket.": into("basket", "ball_1", "ball_2"),
    },
    "cart-transport": {
        "Push the cart to the desk, and put the chip box from it on the desk.": (
            f"push cart destination desk; {move('box', 'support', 'desk')}"
        ),
        "Push the cart over to the desk.": "push cart destination desk",
    },
    "grasp-bottle": {
        "Go to the counter and pick up the bottle.": "approach counter; pick bottle",
        "Walk over to the desk.": "approach desk",
    },
    "fetch-bottle": {"Fetch the bottle from the counter and stand it on the desk.": carry("bottle", "support", "desk")},
    "place-basket": {"Move the hamper from the counter to the desk.": carry("hamper", "support", "desk")},
    "deliver-basket": {"Go to the counter, and carry the hamper to the desk.": carry("hamper", "support", "desk")},
    "place-coffee": {
        "Take the coffee from the counter to the desk and stand it on the tray.": carry("coffee", "support", "tray"),
        "Go to the counter and get the coffee.": "approach counter; pick coffee",
    },
}


def instructions(model: str = "HuggingFaceTB/SmolLM2-1.7B-Instruct") -> None:
    """Plans each of the 30 instructions with a local model."""
    from potvla.language.local import LocalModel

    handler, logger = BufferingHandler(100), logging.getLogger("potvla.language.planner")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    repairs, planner, counts = handler.buffer, Planner(LocalModel(model)), Counter[str]()
    for scene, cases in CASES.items():
        items = [prop.noun for prop in sample_scene(scene, np.random.default_rng(0)).props if prop.noun != "clutter"]
        for text, expected in cases.items():
            repairs.clear()
            try:
                subtasks = planner.plan(text, object_queries=items).subtasks
            except PotvlaError:
                subtasks = ()
            steps = [(s.type, *[word for pair in s.roles.items() for word in map(str, pair)][1:]) for s in subtasks]
            right = is_correct(steps, [tuple(step.split()) for step in expected.split("; ")])
            counts.update(instructions=1, valid=bool(steps), valid_at_once=bool(steps) and not repairs, right=right)
            print(json.dumps({"text": text, "right": right, "plan": "; ".join(map(" ".join, steps))}), flush=True)
    print(json.dumps({"model": model, **counts, "cpu_seconds": round(time.process_time())}))


def is_correct(steps: Sequence[Step], expected: Sequence[Step]) -> bool:
    kept = [step for step in steps if step[0] not in ("approach", "check") or step in expected]
    in_order = [step[0] for step in kept] == [step[0] for step in expected]
    return in_order and Counter(renumber_objects(kept)) == Counter(renumber_objects(expected))


def renumber_objects(steps: Sequence[Step]) -> list[Step]:
    """Like things are numbered in the order in which they come up."""
    names: dict[str, str] = {}
    for name in (name for step in steps for name in step[1::2] if name not in names):
        noun = name.split("_")[0]
        names[name] = f"{noun}_{sum(other.split('_')[0] == noun for other in names)}"
    return [tuple(names.get(word, word) for word in step) for step in steps]


class ScriptedModel:
    """Always sends the box to the spare basket, so the trials measure the loop and not a model."""

    supports_images, calls = False, 0

    def generate_reply(self, messages: Sequence[ChatMessage], schema: Schema) -> str:
        self.calls += 1
        place = {"type": "place", "roles": {"target": "box", "destination": "basket_2"}}
        return json.dumps({"subtasks": [{"type": "pick", "roles": {"target": "box"}}, place]})


def replans(trials: int = 20, seed: int = 100) -> None:
    """Runs chip-box-to-basket in the scene whose basket is taken away, with a scripted planner."""
    endings = Counter[str]()
    for one in range(seed, seed + trials):
        model, trial = ScriptedModel(), Trial(TrialConfig(find_plan("chip-box-to-basket"), SPARE_BASKET, one))
        outcome, success = trial.run(load_variant("full").policy, replanner=Planner(model).replan)
        result = (
            f"{'replanned' if model.calls else 'no replan'}, {outcome.status}, {'success' if success else 'failure'}"
        )
        endings[result] += 1
        print(json.dumps({"seed": one, "ending": result, "detail": outcome.detail}), flush=True)
    print(json.dumps(endings))


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"instructions": instructions, "replans": replans})
