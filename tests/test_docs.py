"""The manual's examples run, its commands parse, and its links and names are real."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

import gequiv_jax as gx
from gequiv_jax.cli import flags

ROOT = Path(__file__).parent.parent
PAGES = {str(p.relative_to(ROOT)): p for p in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"))}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.S | re.M)


@pytest.mark.parametrize("page", sorted(page for page in PAGES if blocks(page, "python")))
def test_examples_run(page, tmp_path, monkeypatch, request, xla):
    code = "\n".join(blocks(page, "python"))
    if "runs/demo" in code:
        demo = shutil.copytree(request.getfixturevalue("finished_run"), tmp_path / "runs/demo")
        gx.training.export_run(demo)
    monkeypatch.chdir(tmp_path)
    exec(compile(code, page, "exec"), {"__name__": "__main__"})


def test_commands_parse():
    shell = "".join(block for page in PAGES for block in blocks(page, "sh"))
    commands = re.findall(r'gequiv (\w+) ([^"\n]*)', shell)
    assert {name for name, _ in commands} == set(flags.COMMANDS)
    for name, arguments in commands:
        assert flags.parse(name, shlex.split(arguments))


def test_links_lead_somewhere():
    for page in PAGES.values():
        for target in re.findall(r"\]\(([^)#:]+)[#)]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_the_manual_covers_every_public_name_recipe_and_default_lambda():
    api, command = (PAGES[f"docs/{name}.md"].read_text() for name in ("api", "command"))
    modules = "groups ops orim regularizers nn models diagnostics data tasks inference training"
    names = [name for module in modules.split() for name in getattr(gx, module).__all__]
    assert [name for name in names if not re.search(rf"`{name}\b", api)] == []
    assert [name for name in gx.training.RECIPES if f"`{name}`" not in command] == []
    for name, (_, weight, *_) in gx.models.STRATEGIES.items():
        assert (
            json.loads(re.search(rf"^\| `{name}` .*\|(.*)\|$", command, re.M)[1].strip() or "0")
            == weight
        )
