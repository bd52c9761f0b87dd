"""The README leads to every page, every link leads somewhere, and `--help` is grouped alike."""

import re
import tomllib
from pathlib import Path

import pytest
import typer.main

from rulwatch.main import PURPOSES, app

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
README = (ROOT / "README.md").read_text("utf-8")


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in README] == []


def test_help_groups_every_command_as_the_readme_groups_the_pages():
    listed = [name for names in PURPOSES.values() for name in names]
    assert list(typer.main.get_command(app).commands) == listed
    assert re.findall(r"(?m)^\| \*\*(.*?)\*\* \|", README) == list(PURPOSES)


def test_unreleased_code_does_not_bear_a_released_version():
    """pip skips a git URL, even with --upgrade, if that version is installed already."""
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    _, *earlier = re.findall(r"(?m)^## (.*)", (ROOT / "CHANGELOG.md").read_text("utf-8"))
    assert version not in earlier
