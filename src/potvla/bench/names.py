"""Task, suite, variant and shift names. This module has no heavy imports."""

from typing import Literal, get_args

Variant = Literal["full", "tokens", "verifier", "direct"]
Shift = Literal["novel", "layout", "distractor", "perturbation"]
VARIANTS: tuple[Variant, ...] = get_args(Variant)
SHIFTS: tuple[Shift, ...] = get_args(Shift)

_PAPER = (
    "cart-transport",
    "chip-box-to-basket",
    "two-balls-to-basket",
    "stack-cups",
    "garments-to-basket",
    "drawer-place-close",
    "tabletop-sorting",
    "drink-handover",
)
_SERVICE = ("fetch-bottle", "deliver-basket", "grasp-bottle", "place-basket", "place-coffee")
TASKS = _PAPER + _SERVICE
SUITES = {
    "paper": _PAPER,
    "service": _SERVICE,
    "ablation": ("two-balls-to-basket", "stack-cups", "drawer-place-close", "tabletop-sorting"),
    "shifts": ("chip-box-to-basket", "two-balls-to-basket"),
    "tabletop": ("chip-box-to-basket", "two-balls-to-basket", "stack-cups"),
    "all": TASKS,
}
