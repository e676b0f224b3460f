from potvla.bench.task_registry import find_plan
from potvla.bench.trial import TrialConfig
from potvla.bench.variants import load_variant
from potvla.cli.arguments import Demo
from potvla.cli.output import CommandResult
from potvla.cli.run import run_trial
from potvla.recording.monitor_config import load_monitor_config

TASK, SEED = "two-balls-to-basket", 3


def run_command(command: Demo) -> CommandResult:
    return run_trial(
        TrialConfig(find_plan(TASK), TASK, SEED, push=1, drop=2, width=320, config=load_monitor_config(command.config)),
        load_variant("full"),
        command.out,
        command.view,
    )
