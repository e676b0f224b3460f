import hashlib
from collections import deque
from statistics import fmean

from potvla.cli.arguments import Train
from potvla.cli.output import CommandResult, show_progress
from potvla.errors import PotvlaError, needs_extra
from potvla.files import lock_directory, register_inputs
from potvla.learning.dataset import read_demonstrations


def run_command(command: Train) -> CommandResult:
    if not command.data:
        raise PotvlaError("expected at least one directory from `potvla collect`")
    with needs_extra("train"):
        from potvla.learning.train import STATE, Trainer

    demonstrations, digest = read_demonstrations(command.data), hashlib.sha256()
    for array in demonstrations.arrays.values():
        digest.update(array.ravel().data)
    if command.start and (command.start / STATE).exists():
        digest.update((command.start / STATE).read_bytes())
    with lock_directory(command.out):
        trainer = Trainer(demonstrations, command.settings, command.out, command.start)
        register_inputs(command.out, {STATE: digest.hexdigest()}, "demonstrations or --start weights")
        resumed, recent = trainer.step, deque[float](maxlen=50)
        with show_progress("training", command.settings.steps, resumed) as advance:
            for loss in trainer.iter_losses():
                recent.append(loss)
                advance(f"(loss {fmean(recent):.4f})")
    data = {
        "steps": trainer.step,
        "resumed_at": resumed,
        "loss": fmean(recent) if recent else None,
        "out": str(command.out),
    }
    return CommandResult(data, f"The checkpoint is in {command.out}")
