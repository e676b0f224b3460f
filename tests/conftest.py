import json

import pytest
import scenes
from hypothesis import settings

from potvla.cli.main import main

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture
def data():
    if not scenes.DATA.is_dir():
        pytest.skip("the real recordings are not in ../shared/data")
    return scenes.DATA


@pytest.fixture
def potvla_json(capfd):
    """Runs a command with --json, and returns its exit code, its one object and its stderr."""

    def call(*words):
        code = main([*map(str, words), "--json"])
        out, err = capfd.readouterr()
        return code, json.loads(out), err

    return call
