"""The docs name what exists, and all that exists. test_glas.py runs the tutorial."""

import re
import shlex
from pathlib import Path

import pytest
import typer.main
import yaml
from typer.testing import CliRunner

from slideops.cli.main import app
from slideops.cohort.settings import StudySettings
from slideops.features.settings import FeatureSettings
from slideops.models.recipes import Recipe, load_recipe

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("benchmarks/*.md")])
COMMANDS = typer.main.get_command(app).commands
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@each_page
def test_every_command_shown_exists_with_its_options(page):
    for line in re.findall(
        r"(?:^ *|`)slideops ([a-z]+\b(?![ ,][a-z]+ [a-z]+ [a-z]+)[^`#\n]*)", page.read_text(), re.MULTILINE
    ):
        verb, *words = shlex.split(line.replace("[", "").replace("]", ""))
        known = {option for parameter in COMMANDS[verb].params for option in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= known, line


@each_page
def test_every_setting_shown_is_accepted(page):
    for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL):
        settings = StudySettings.model_validate(
            {"name": "a", "slides": "a", "labels": {"path": "a"}} | yaml.safe_load(block)
        )
        assert all(load_recipe(name, settings.recipes).candidates for name in settings.recipes)


@each_page
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_reference_has_every_command_option_and_setting():
    reference = "".join((ROOT / f"docs/reference/{name}.md").read_text() for name in ("commands", "settings"))
    for name, command in COMMANDS.items():
        [row] = [row for row in reference.split("###")[0].splitlines() if re.match(rf"\| `{name}\b", row)]
        options = {option for parameter in command.params for option in parameter.opts if option.startswith("--")}
        assert set(re.findall(r"`(--[\w-]+)`", row)) == options - {"--study"}
    for kind in (StudySettings, Recipe, FeatureSettings):
        assert [name for name in kind.model_fields if f"`{name}`" not in reference] == []


@each_page
def test_every_source_file_named_exists(page):
    files = [
        file.as_posix() for folder in ("slideops", "tests", "benchmarks") for file in (ROOT / folder).rglob("*.py")
    ]
    named = re.findall(r"`([\w/]+\.py)`", page.read_text())
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_plain_help_with_examples_that_parse(name):
    shown = CliRunner().invoke(app, [name, "--help"]).output
    assert not re.search(r"<\w|[{}]|None", shown)
    examples = shown.partition("Examples:\n")[2].splitlines()
    assert examples
    for example in examples:
        _, verb, *words = shlex.split(example)
        assert COMMANDS[verb].make_context(verb, words).info_name == name
