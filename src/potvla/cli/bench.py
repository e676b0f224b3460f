import shlex
from dataclasses import asdict, replace
from typing import Any

from potvla.bench import suite
from potvla.bench.job import TrialJob
from potvla.bench.names import SHIFTS, SUITES
from potvla.bench.result_cache import ResultCache
from potvla.bench.variants import get_compatible_variants, load_variant
from potvla.cli.arguments import Bench
from potvla.cli.output import CommandResult, format_table, print_status, show_progress
from potvla.cli.run import make_trial_config
from potvla.errors import PotvlaError
from potvla.files import OutputDirectory, open_output_directory
from potvla.report.templates import render_bench
from potvla.robots.sim.legged_base import load_walking_policy

PAGE, _MAX_TRIAL_COUNT = "bench.html", 100_000
_COLUMNS = (
    "task",
    "variant",
    "shift",
    "successes",
    "95% interval",
    "false done",
    "missed done",
    "x real time",
    "causes",
)


def run_command(command: Bench) -> CommandResult:
    jobs = _make_jobs(command)
    with open_output_directory(command.out, PAGE) as output:
        return _run_benchmark(command, jobs, output)


def _run_benchmark(command: Bench, jobs: list[TrialJob], output: OutputDirectory) -> CommandResult:
    result_cache = ResultCache(command.out, jobs)
    if result_cache.entries:
        print_status(f"Going on after {len(result_cache.entries)} finished trials.")
    with show_progress(command.task, len(jobs), len(result_cache.entries)) as advance:
        for _ in suite.run_trials(jobs, result_cache, command.ray):
            advance()
    rows, pooled = (
        [asdict(row) for row in count(jobs, result_cache)]
        for count in (suite.aggregate_by_task, suite.aggregate_by_variant)
    )
    for row in rows:
        for failure in row["failures"]:
            failure["replay"] = _format_replay_command(command, row, failure["seed"])
    pooled = [row | {"failures": []} for row in pooled]
    shown = rows + (pooled if len(pooled) < len(rows) else [])
    output.write_file(PAGE, render_bench(command.task, shown))
    result_cache.delete_file()
    table = format_table("Simulated trials", _COLUMNS, map(_format_cells, shown))
    text = f"{table}\nPlots and replays: {command.out / PAGE}"
    return CommandResult({"simulated": True, "rows": rows, "pooled": pooled, "report": str(command.out / PAGE)}, text)


def _make_jobs(command: Bench) -> list[TrialJob]:
    if not 1 <= command.trials <= _MAX_TRIAL_COUNT:
        raise PotvlaError(f"--trials: expected 1 to {_MAX_TRIAL_COUNT:,}, got {command.trials}")
    setups = [make_trial_config(command, task) for task in SUITES.get(command.task, (command.task,))]
    every_variant = command.task == "ablation" and not command.variant
    variants = get_compatible_variants(command.policy) if every_variant else (command.variant or "full",)
    if command.legs:
        load_walking_policy()
    for variant in variants:
        load_variant(variant, command.policy)  # Fails here, not in every worker.
    return [
        TrialJob(replace(setup, seed=seed, shift=shift), variant, command.policy)
        for variant in variants
        for shift in (SHIFTS if command.task == "shifts" and not command.shift else (command.shift,))
        for setup in setups
        for seed in range(command.seed, command.seed + command.trials)
    ]


def _format_replay_command(command: Bench, row: dict[str, Any], seed: int) -> str:
    options = {
        "seed": seed,
        "variant": row["variant"] != "full" and row["variant"],
        "shift": row["shift"],
        "scene": command.scene,
        "policy": command.policy,
        "config": command.config,
        "segment": command.segment == "every-frame" and command.segment,
        "out": "runs/replay",
    }
    given = [word for name, value in options.items() if value or name == "seed" for word in (f"--{name}", str(value))]
    task = row["task"] if command.task in SUITES else command.task
    return shlex.join(["potvla", "run", task, *given, *["--legs"] * command.legs])


def _format_cells(row: dict[str, Any]) -> list[object]:
    low, high = row["interval"]
    return [
        *(row[key] or "" for key in ("task", "variant", "shift")),
        f"{row['successes']}/{row['trials']}",
        f"{100 * low:.1f}-{100 * high:.1f}%",
        row["false_done"],
        row["missed_done"],
        f"{row['sim_seconds'] / max(row['core_seconds'], 0.01):.1f}",
        ", ".join(f"{cause} ({count})" for cause, count in row["causes"].items()),
    ]
