from pathlib import Path

from potvla.bench.task_registry import find_plan
from potvla.bench.trial import Trial, TrialConfig, render_first_image, select_scene
from potvla.bench.variants import VariantPolicy, load_variant
from potvla.cli.arguments import Run, SimulationOptions
from potvla.cli.language_session import LanguageSession
from potvla.cli.output import CommandResult
from potvla.cli.session import RunSession
from potvla.errors import PotvlaError, needs_extra
from potvla.observation import Observation
from potvla.plan.schema import Plan
from potvla.recording.monitor_config import load_monitor_config
from potvla.robots.sim.camera import ThirdPersonCamera
from potvla.supervisor.verdict import Verdict


def run_command(command: Run) -> CommandResult:
    if command.robot == "g1":
        with needs_extra("g1"):
            from potvla.cli.g1.run import run_command

        return run_command(command)
    if command.move or command.g1.interface:
        raise PotvlaError("--move and --interface go with --robot g1")
    variant, language, scene = load_variant(command.variant, command.policy), LanguageSession(command), command.scene
    plan = language.make_plan(
        lambda: render_first_image(scene, command.seed, command.shift, command.legs) if scene else None
    )
    return run_trial(_setup(command, plan), variant, command.out, command.view, language)


def make_trial_config(command: SimulationOptions, task: str) -> TrialConfig:
    return _setup(command, find_plan(task))


def _setup(command: SimulationOptions, plan: Plan) -> TrialConfig:
    scene, every_frame = command.scene or select_scene(plan), command.segment == "every-frame"
    return TrialConfig(
        plan,
        scene,
        command.seed,
        every_frame=every_frame,
        shift=command.shift,
        legs=command.legs,
        config=load_monitor_config(command.config),
    )


def run_trial(
    setup: TrialConfig, variant: VariantPolicy, out: Path | None, view: bool, language: LanguageSession | None = None
) -> CommandResult:
    trial = Trial(setup, language.ask if language else None)
    external_camera, event_count = ThirdPersonCamera(trial.world), 0

    def on_frame(observation: Observation, verdict: Verdict) -> None:
        nonlocal event_count
        for t, event in trial.perturbations.events[event_count:]:
            session.printer.print_event(t, "(meanwhile)", event)
        event_count = len(trial.perturbations.events)
        session.add_frame(observation, verdict, external_camera.render_image() if out else None)

    with RunSession(trial.monitor, out, view) as session:
        result = trial.run(variant.policy, on_frame, variant.schedule, language.replanner if language else None)
        return session.finish_run(*result, trial.perturbations.events)
