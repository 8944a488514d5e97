"""The manual, held to the tree and to the code."""

import re
import tomllib
from urllib.parse import unquote

import pytest
from cfnlint.decode import cfn_yaml

from support.tools import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("sample_models/*.md")])
SURFACE = ROOT / "tests/compatibility/surface"


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links(page):
    """The relative ones, each as a path and an anchor."""
    text = re.sub(r"`[^`\n]*`", "code", prose(page))
    for target in re.findall(r"\]\(([^)\s]+)", text):
        if not re.match(r"[a-z]+:", target):
            path, _, anchor = unquote(target).partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them."""
    found = set()
    for heading in re.findall(r"^#+ (.*)", prose(page), re.MULTILINE):
        text = re.sub(r"\]\([^)]*\)", "", heading).lower()
        slug = re.sub(r"[^\w -]", "", text).strip().replace(" ", "-")
        found.add(next(name for name in (slug, *(f"{slug}-{n}" for n in range(1, 99))) if name not in found))
    return found


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_resolves(page):
    broken = [
        f"{target.relative_to(ROOT)}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_the_readme_lists_every_page():
    listed = {target for target, _ in links(ROOT / "README.md")}
    assert not set(ROOT.glob("docs/**/*.md")) - listed


def test_every_flag_and_variable_that_the_manual_names_exists():
    known = {word for name in ("commands.txt", "variables.txt") for word in (SURFACE / name).read_text().split()}
    for script in ROOT.glob("benchmarks/*/__main__.py"):
        known.update(re.findall(r'"(--[a-z][\w-]*)"', script.read_text()))
    placeholders = {"--some-name", "EMBERLET_SOME_NAME"}
    of_other_programs = {"--help", "--image-repository", "--ngrok", "--preload"}
    text = "\n".join(prose(page) for page in PAGES if page.name != "CHANGELOG.md")
    named = set(re.findall(r"(?<=`)--[a-z][\w-]*|\bEMBERLET_[A-Z_]+", text))
    assert {"--max-queue-mb", "EMBERLET_API_KEYS"} <= named
    assert named - known - placeholders - of_other_programs == set()


@pytest.mark.parametrize("target", ["Lambda", "SageMaker", "Fargate"])
def test_the_parameter_tables_have_the_templates_parameters_and_defaults(target):
    page = (ROOT / "docs/reference/infrastructure.md").read_text()
    sections = dict(re.findall(r"^#+ (\w+)\n(.*?)(?=^#|\Z)", page, re.MULTILINE | re.DOTALL))
    shown = {}
    for names, defaults in re.findall(r"^\| (`.*?) \|(.*?)\|", sections["SAM"] + sections[target], re.MULTILINE):
        names, defaults = names.replace("`", "").split(", "), defaults.replace("`", "").strip().split(", ")
        shown |= zip(names, defaults * len(names) if len(defaults) == 1 else defaults, strict=True)
    parameters = cfn_yaml.load(ROOT / f"sam/{target.lower()}.yaml")["Parameters"]
    assert shown == {name: str(each.get("Default", "required")) for name, each in parameters.items()}


def test_the_extras_table_has_every_extra():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/guides/install.md").read_text(), re.MULTILINE)) == set(
        extras
    )


def test_every_command_in_the_manual_has_the_flags_that_it_is_shown_with():
    known = set((SURFACE / "commands.txt").read_text().splitlines())
    shown = set()
    for page in PAGES:
        text = page.read_text().replace("\\\n", " ")
        for command, rest in re.findall(r"(?:^|`)emberlet (mlchain \w+|[a-z-]+) ([^`#|\n]*)", text, re.MULTILINE):
            shown |= {f"{command} {flag}" for flag in re.findall(r"(?<![^\s\[])--?[a-z][\w-]*", rest)}
    assert "pack --quantize" in shown
    assert not {each for each in shown - known if not each.endswith(" --help")}
