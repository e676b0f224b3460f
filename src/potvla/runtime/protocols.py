"""The protocols that the executor depends on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from potvla.action import ActionChunk, Command
from potvla.embodiment import Embodiment
from potvla.errors import PotvlaError
from potvla.geometry import Array
from potvla.memory.snapshot import Snapshot
from potvla.observation import Hand, Observation, Side
from potvla.plan.schema import Plan, Subtask
from potvla.tokens import Tokens


class Robot(Protocol):
    def posture(self) -> Command:
        """Return the command that holds the current pose."""

    def observe(self) -> Observation:
        """Return the latest frame, with joints and hands."""

    def send(self, command: Command) -> None:
        """Apply a command, and return one control period later."""


class PolicyInput(NamedTuple):
    """The part of a request that a network receives, locally or through a policy server."""

    color: Array
    joints: Array
    hands: Mapping[Side, Hand]
    command: Command
    instruction: str
    prompt: str
    tokens: Tokens | None


@dataclass(frozen=True, eq=False)
class PolicyRequest:
    """All inputs that are available to a policy."""

    observation: Observation
    command: Command
    """The last command sent."""
    plan: Plan
    subtask: Subtask
    tokens: Tokens
    memory: Snapshot
    embodiment: Embodiment

    @property
    def prompt(self) -> str:
        return self.plan.build_prompt(self.subtask)

    @property
    def policy_input(self) -> PolicyInput:
        observation = self.observation
        missing = [f"hands[{side!r}]" for side in self.embodiment.end_effectors if side not in observation.hands]
        if observation.joints is None or missing:
            raise PotvlaError(
                f"the policy requires observation.{missing[0] if missing else 'joints'}, which is missing"
            )
        prompts = self.plan.instruction or self.prompt, self.prompt
        return PolicyInput(
            observation.color, observation.joints, observation.hands, self.command, *prompts, self.tokens
        )


class Policy(Protocol):
    def predict_chunk(self, request: PolicyRequest) -> ActionChunk: ...


class ReturnBehavior(Protocol):
    """Moves the robot back to where a search began."""

    def predict_chunk(self, observation: Observation, command: Command) -> ActionChunk: ...

    def is_finished(self, observation: Observation) -> bool: ...


class SearchBehavior(Protocol):
    """A scripted motion that gives the camera another view."""

    def predict_chunk(self, observation: Observation, command: Command, found: bool = False) -> ActionChunk:
        """Return the next chunk. With ``found``, it only restores the initial heading."""

    def has_heading_error(self, observation: Observation) -> bool:
        """Return whether the base has yet to rotate back to its initial heading."""

    def start_return(self, observation: Observation) -> ReturnBehavior: ...
