"""Commands in a process that can import only the packages of the core, or of one extra."""

import json
import subprocess
import sys
from importlib.metadata import PackageNotFoundError, packages_distributions, requires

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

TASK = "chip-box-to-basket"
ENTRY_POINT = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[1].split(",")))
from potvla.cli.main import main
sys.exit(main([*sys.argv[2:], "--json"]))
"""


def collect_dependencies(name, extras=()):
    """Returns the canonical names of ``name`` and its transitive dependencies, from the installed metadata."""
    names = {canonicalize_name(name)}
    try:
        requirements = map(Requirement, requires(name) or ())
    except PackageNotFoundError:
        return names
    for requirement in requirements:
        if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            names |= collect_dependencies(requirement.name, requirement.extras)
    return names


@pytest.fixture(scope="module")
def distributions_by_module():
    return {module: set(map(canonicalize_name, names)) for module, names in packages_distributions().items()}


@pytest.fixture
def run_command(distributions_by_module, tmp_path):
    def run_with_extras(command, *extras):
        allowed = collect_dependencies("potvla", extras)
        blocked = {module for module, names in distributions_by_module.items() if not names & allowed}
        arguments = [sys.executable, "-c", ENTRY_POINT, ",".join(blocked - sys.stdlib_module_names), *command.split()]
        process = subprocess.run(arguments, capture_output=True, text=True, cwd=tmp_path)
        assert process.stdout, process.stderr
        return process.returncode, json.loads(process.stdout)

    return run_with_extras


def test_core_verifies_the_example_as_done_for_its_last_second(run_command, tmp_path):
    exit_code, result = run_command(f"verify {TASK} builtin:example --out checked")
    frames = result["frames"]
    assert exit_code == 0 and frames[0]["status"] != "done" and (tmp_path / "checked/report.html").exists()
    assert {frame["status"] for frame in frames if frame["t"] >= frames[-1]["t"] - 1} == {"done"}
    assert run_command(f"check {TASK}")[0] == 0


def test_sim_extra_is_sufficient_for_a_run(run_command):
    assert run_command(f"run {TASK} --out run", "sim")[1]["success"]


@pytest.mark.parametrize(
    ("command", "installed_extra", "expected"),
    [
        ("demo", "", 'pip install ".[sim]"'),
        (f"bench {TASK}", "", ".[sim]"),
        ("import my.bag --out recording", "", ".[bags]"),
        (f"annotate demos {TASK}", "", ".[data]"),
        ("serve", "", ".[sim,remote]"),
        ("train demos --out checkpoint", "", ".[train]"),
        ("view builtin:example", "", ".[view]"),
        ("plan Wait. --out task.yaml --endpoint http://127.0.0.1:0 --model m", "", ".[llm]"),
        ("g1 camera", "", ".[remote]"),
        ("g1 doctor --interface lo", "all", "make install-g1"),
        (f"run {TASK} --robot g1 --interface lo", "sim", "make install-g1"),
        (f"run {TASK} --policy groot://127.0.0.1:0", "sim", ".[remote]"),
        (f"collect {TASK} --format lerobot --out demos", "sim", ".[data]"),
    ],
)
def test_missing_extra_exits_2_with_the_install_command(run_command, command, installed_extra, expected):
    exit_code, result = run_command(command, installed_extra)
    assert exit_code == 2 and expected in result["error"]


@pytest.mark.parametrize("version", ["11.0.1", "11.1.1"])
def test_cyclonedds_11_is_rejected_before_it_is_imported(tmp_path, version):
    (metadata_directory := tmp_path / f"cyclonedds-{version}.dist-info").mkdir()
    (metadata_directory / "METADATA").write_text(f"Name: cyclonedds\nVersion: {version}\n")
    (tmp_path / "cyclonedds.py").write_text("raise SystemExit(99)")
    command = [sys.executable, "-m", "potvla.cli.main", "g1", "doctor", "--interface", "lo"]
    process = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert process.returncode == 2 and f"expected cyclonedds 0.10.5, got {version}" in process.stderr
