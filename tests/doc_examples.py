"""The examples in the README and the docs."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks(page, language):
    return [text for kind, text in FENCE.findall(PAGES[page].read_text()) if kind == language]


def commands(page):
    """The words of each line of its shell examples."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line.removesuffix("&"), comments=True))]


def mentions(page):
    """The words of each piece of code in its prose and its tables."""
    return [span.split() for span in re.findall(r"`([^`]+)`", FENCE.sub("", PAGES[page].read_text()))]
