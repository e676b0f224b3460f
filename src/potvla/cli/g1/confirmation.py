"""Prompts for G1 actions that need the operator's confirmation."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from potvla.cli.output import print_status
from potvla.errors import PotvlaError

if TYPE_CHECKING:
    from potvla.robots.g1.robot import G1Robot


def confirm_plan() -> None:
    """Raise unless the operator approves a model's plan at the terminal."""
    if not sys.stdin.isatty():
        raise PotvlaError(
            "a model's plan has to be approved at a terminal; or write it with `potvla plan`, read it and run the file"
        )
    print_status("Type yes to move the robot by this plan.")
    with suppress(EOFError):
        if input().strip().lower() == "yes":
            return
    raise PotvlaError("the plan was not approved")


@contextmanager
def hold_arm_control(robot: "G1Robot") -> Iterator[None]:
    """Take control of the arms. On exit, offer to release them or report that they are still held."""
    robot.take_arm_control()
    try:
        yield
    finally:
        _offer_release(robot)


def _offer_release(robot: "G1Robot") -> None:
    """Release the arms only on the operator's request, because they swing."""
    if sys.stdin.isatty():
        print_status(
            "The arms are held. Clear the way and press Enter to hand them back, or Ctrl-C to leave them held."
        )
        with suppress(KeyboardInterrupt, EOFError):
            input()
            return robot.release_arm_control()
    print_status("The arms are still held. `potvla g1 release --move` hands them back.")
