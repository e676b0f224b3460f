from contextlib import closing

from potvla.cli.g1.arguments import Release
from potvla.cli.output import CommandResult
from potvla.errors import PotvlaError
from potvla.robots.g1.command_publisher import JointPublisher, LocomotionClient
from potvla.robots.g1.connection import open_connection
from potvla.robots.g1.state import StateSubscriber


def run_command(command: Release) -> CommandResult:
    if not command.move:
        raise PotvlaError("the arms swing when they are handed back: clear the way, and add --move")
    # The camera and the hands are not needed, so this works after their faults.
    with closing(StateSubscriber(open_connection(command.g1), {})) as subscriber:
        subscriber.start_polling()
        LocomotionClient(subscriber)  # It rejects an unsupported mode.
        JointPublisher(subscriber).release_arms()
    return CommandResult({"released": True}, "The robot's own controller has the arms again.")
