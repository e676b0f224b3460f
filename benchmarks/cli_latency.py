"""Times each command and each documented Python call, on a usual input and on one up to ten times its size.

Commands are timed from start to exit. Peak memory is that of the largest process. `plan` gets a scripted
endpoint, and `g1` the twin; ``twin.py`` has the commands that move it. A row whose extra is missing is left out.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import format_fixtures
import inputs
import mock_llm_server
import twin
import tyro

HERE, POTVLA = Path(__file__).parent, Path(sys.executable).with_name("potvla")
TASK = "chip-box-to-basket"
_LINE = "{:<22}{:<38}{:>10}{:>8}{:>9}  {:<26}{:<36}{}"


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    cpu: float | None = None
    note: str = ""
    baseline: "Cost | None" = None
    """The plain recipe's."""

    def rate(self, frames: int) -> "Cost":
        each = frames / self.seconds
        return replace(self, note=f"{each:.0f} fps, {each / inputs.RATE:.1f}x real time")


Rows = Iterator[tuple[str, str, Cost, str]]
"""What was timed, on what input, its cost and its target."""


def process(*words: object) -> tuple[Cost, str]:
    """Exit 1 is a verdict, not an error."""
    stopwatch = [sys.executable, "-S", HERE / "measure_process.py", *map(str, words)]
    result = json.loads(subprocess.run(stopwatch, stdout=subprocess.PIPE, check=True).stdout)
    if result["code"] not in (0, 1) or "Traceback" in result["err"] or not result["out"]:
        sys.exit(f"{' '.join(map(str, words))} failed:\n{result['err']}")
    return Cost(result["seconds"], result["megabytes"], result["cpu"]), result["out"]


def command(*words: object, repeats: int = 1) -> Cost:
    """The median of the repeats."""
    return sorted((process(POTVLA, *words)[0] for _ in range(repeats)), key=lambda cost: cost.seconds)[repeats // 2]


def call(name: str, *arguments: object) -> Cost:
    """A function of ``api_latency.py``. One that reports no time of its own is timed as a command is."""
    cost, out = process(sys.executable, HERE / "api_latency.py", name, json.dumps(arguments, default=str))
    timing = json.loads(out)
    if seconds := timing.get("baseline"):
        timing["baseline"] = Cost(seconds, 0)
    return replace(cost, cpu=None, **timing) if timing else cost


def start(directory: Path) -> Rows:
    yield "--help", "", command("--help", repeats=5), "under 0.5 s"
    yield "check", "4 subtasks", command("check", "two-balls-to-basket", repeats=5), "under 0.5 s"
    yield "check", "40 subtasks, 80 objects", command("check", inputs.task_file(directory, 80, 40), repeats=3), ""


def compare_with_recipe(recipe: tuple[object, ...], *words: object, output: Path | None = None) -> Cost:
    """Alternate a command with a function of ``plain_commands.py``, and keep the faster of two runs of each."""
    costs, baselines = [], []
    for _ in range(2):
        costs.append(command(*words))
        if output:
            shutil.rmtree(output)
        baselines.append(process(sys.executable, HERE / "plain_commands.py", *recipe)[0])
    cost, baseline = (min(each, key=lambda cost: cost.seconds) for each in (costs, baselines))
    return replace(cost, baseline=baseline)


def verify(directory: Path) -> Rows:
    task, recording = inputs.task_file(directory), inputs.recording(directory, 600)
    cost = compare_with_recipe(("verify", recording), "verify", task, recording, "--json")
    yield "verify --json", "600 frames", cost.rate(600), "6x the plain recipe"
    cost = command("verify", task, recording, "--json", "--out", directory / "report")
    yield "verify --json --out", "600 frames", cost.rate(600), "60 fps"
    for size, frames, objects, zoom in (
        ("", 60, 8, 1),
        (", 80 objects", 60, 80, 1),
        (", 1920x1440", 60, 8, 3),
        ("", 6000, 8, 1),
    ):
        cost = command(
            "verify", inputs.task_file(directory, objects), inputs.recording(directory, frames, objects, zoom)
        )
        yield "verify", f"{frames} frames{size}", cost.rate(frames), "linear time; flat memory"


def report(directory: Path) -> Rows:
    for minutes in (1, 10):
        yield "report.html alone", f"{minutes} min at 30 fps", call("report", minutes), "under 20 MB"


def view(directory: Path) -> Rows:
    for frames in (30, 300):
        path, recording = directory / f"{frames}.rrd", inputs.recording(directory, frames)
        cost = command("view", recording, "--task", inputs.task_file(directory), "--save", path)
        yield "view --save", f"{frames} frames", replace(cost, note=f"{path.stat().st_size / 1e6:.0f} MB file"), ""


def annotate(directory: Path) -> Rows:
    for frames, episodes in ((60, 1), (600, 1), (60, 10)):
        dataset = format_fixtures.dataset(directory, frames, episodes)
        words, output = ("annotate", dataset, inputs.task_file(directory)), dataset.with_name(f"{dataset.name}-tokens")
        cost = compare_with_recipe(("annotate", dataset), *words, output=output) if frames == 600 else command(*words)
        cost = cost.rate(frames * episodes)
        shutil.rmtree(dataset)
        yield "annotate", f"{episodes} x {frames} frames, masks at 5 Hz", cost, "real time; flat memory"


def import_(directory: Path) -> Rows:
    output = directory / "imported"
    for kind, make_source in (("bag", format_fixtures.bag), ("directory", format_fixtures.image_directory)):
        for frames in (30, 300):
            source = make_source(directory, frames)
            words, recipe = ("import", source, "--out", output), (f"import_{kind}", source, directory / "plain")
            cost = compare_with_recipe(recipe, *words, output=output) if frames == 300 else command(*words)
            shutil.rmtree(source)
            yield "import", f"{frames} frames, {'MCAP' if kind == 'bag' else 'PNG files'}", cost.rate(frames), ""


def serve(directory: Path) -> Rows:
    yield "serve, less policy", "one request", call("round_trip", 1), "under 2 ms"
    yield "serve, less policy", "one request, 1920x1440", call("round_trip", 3), ""


def demo(directory: Path) -> Rows:
    yield "demo", "", command("demo", "--out", directory / "demo"), "under 15 s"


def simulate(directory: Path) -> Rows:
    yield "run", TASK, command("run", TASK), ""
    if find_spec("holosoma_inference"):
        yield "run --legs", TASK, command("run", TASK, "--legs"), ""
    for count in (1, 10):
        yield (
            "bench",
            f"{count} x {TASK}",
            command("bench", TASK, "--trials", count, "--out", directory / f"b{count}"),
            "",
        )
    for count in (1, 10):
        cost = command("collect", TASK, "--episodes", count, "--out", directory / f"c{count}")
        yield "collect", f"{count} x {TASK}", cost, ""


def train(directory: Path) -> Rows:
    command("collect", TASK, "--episodes", 10, "--out", directory / "demos")
    for steps in (50, 500):
        yield (
            "train",
            f"{steps} steps",
            command("train", directory / "demos", "--steps", steps, "--out", directory / f"t{steps}"),
            "",
        )


def plan(directory: Path) -> Rows:
    for count in (1, 10):
        objects = {f"box_{i}": "box" for i in range(count)}
        steps = [
            s
            for box in objects
            for s in (mock_llm_server.step("pick", box), mock_llm_server.step("place", box, destination="bin"))
        ]
        with mock_llm_server.serving(mock_llm_server.reply(*steps, **objects, bin="bin")) as server:
            cost = command(
                "plan", "Put the boxes in the bin.", *server.options, "--out", directory / f"plan-{count}.yaml"
            )
        yield "plan, less the model", f"{2 * count} subtasks", cost, ""


def g1(directory: Path) -> Rows:
    with twin.start_twin(TASK) as robot:
        yield "g1 doctor", "the twin", command("g1", "doctor", *robot.options), ""
        for seconds in (3, 30):
            cost = command(
                "g1", "record", "Stand.", "--seconds", seconds, "--out", directory / "demos-g1", *robot.options
            )
            yield "g1 record", f"{seconds} s of the twin, 192x144", cost, "flat memory"


def python(directory: Path) -> Rows:
    for objects, subtasks in ((8, 4), (80, 40)):
        path = inputs.task_file(directory, objects, subtasks)
        yield "load_plan", f"{subtasks} subtasks, {objects} objects", call("load_plan", path), ""
    for frames in (1000, 10_000):
        yield (
            "read_recording",
            f"opening {frames} frames",
            call("open_recording", inputs.recording(directory, frames)),
            "",
        )
    for size, zoom in (("", 1), (", 1920x1440", 3)):
        yield "read_recording", f"one frame{size}", call("read_frame", inputs.recording(directory, 100, 8, zoom)), ""
    for size, zoom in (("", 1), (", 1920x1440", 3)):
        yield "RecordingWriter.add", f"one frame{size}", call("write_frame", directory / f"written-{zoom}", zoom), ""
    yield "update + tokens", "one frame", call("refresh", 8, 1), "4x the plain recipe"
    yield "update + tokens", "one frame, 80 objects", call("refresh", 80, 1), ""
    yield "update + tokens", "one frame, 1920x1440", call("refresh", 8, 3), ""
    for objects in (8, 80):
        yield "forget + bind", f"{objects} objects", call("rebind", objects), ""


GROUPS: dict[str, Callable[[Path], Rows]] = {
    group.__name__.rstrip("_"): group
    for group in (start, verify, report, view, annotate, import_, serve, demo, simulate, train, plan, g1, python)
}
NEEDS = {"view": "rerun", "train": "lerobot", "g1": "cyclonedds"}


def warm_up(directory: Path) -> None:
    """pip compiles a package as it installs it. Whatever this environment does, the rows get bytecode too."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(directory / "bytecode")
    modules = [
        f"potvla.cli.{name}" for name in ("main", "verify", "annotate", "import_", "serve", "demo", "bench", "plan")
    ]
    modules += [
        "api_latency",
        "filelock",
        "potvla.bags.convert",
        "rich.progress",
        *(["potvla.cli.view"] if find_spec("rerun") else []),
    ]
    subprocess.run([sys.executable, "-c", f"import {', '.join(modules)}"], cwd=HERE, check=True)


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{1000 * seconds:.2f} ms"


def describe_baseline(cost: Cost, baseline: Cost) -> str:
    text = f"{duration(baseline.seconds)}, {baseline.seconds / cost.seconds:.1f}x"
    return f"{text}; CPU {baseline.cpu:.1f} s, {baseline.cpu / cost.cpu:.1f}x" if cost.cpu and baseline.cpu else text


def main(groups: tyro.conf.Positional[tuple[str, ...]] = ()) -> None:
    """Prints the table. Unless a row says otherwise, its input is 640x480 with 8 objects.

    Args:
        groups: Only these rows: start, verify, report, view, annotate, import, serve, demo, simulate, train, plan, g1
            or python.
    """
    if strangers := set(groups) - GROUPS.keys():
        sys.exit(f"unknown group {strangers.pop()!r}; expected some of: {', '.join(GROUPS)}")
    print("Inputs are 640x480 with 8 objects, unless a row says otherwise.")
    print(_LINE.format("what", "input", "time", "CPU", "peak", "", "plain recipe", "target"))
    with tempfile.TemporaryDirectory() as directory:
        warm_up(Path(directory))
        for name in dict.fromkeys(groups or GROUPS):
            if name in NEEDS and not find_spec(NEEDS[name]):
                print(f"{name} is left out: it needs the {name} extra")
                continue
            for what, given, cost, target in GROUPS[name](Path(directory)):
                cpu, peak = f"{cost.cpu:.1f} s" if cost.cpu else "", f"{cost.megabytes:.0f} MB"
                plain = cost.baseline and describe_baseline(cost, cost.baseline)
                cells = what, given, duration(cost.seconds), cpu, peak, cost.note, plain or "", target
                print(_LINE.format(*cells).rstrip(), flush=True)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
