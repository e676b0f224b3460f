"""Reads the files and commands of docs/lerobot.md, for its test and its benchmark."""

import re
import shlex
from pathlib import Path

_GUIDE = (Path(__file__).parents[1] / "docs/lerobot.md").read_text()


def write_guide_files(directory: Path) -> None:
    for name, language in (("task.yaml", "yaml"), ("calibration.json", "json")):
        (directory / name).write_text(re.findall(rf"```{language}\n(.*?)```", _GUIDE, re.DOTALL)[0])


def get_guide_command(start: str, options: str = "") -> list[str]:
    """Return the command that begins with ``start``. Each of ``options`` replaces the guide's, or is appended."""
    words = shlex.split(re.findall(rf"^{start}.*", _GUIDE.replace("\\\n", " "), re.MULTILINE)[0])
    replacements = shlex.split(options)
    replaced_names = {option.partition("=")[0] for option in replacements}
    return [word for word in words if word.partition("=")[0] not in replaced_names] + replacements
