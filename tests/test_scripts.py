"""Everything that the docs tell users to run."""

import doctest
import importlib
import pkgutil
import re
import runpy
from pathlib import Path

import pytest

import polyopt

ROOT = Path(__file__).parent.parent
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text("utf-8")
]


@pytest.mark.parametrize(
    "script", sorted([*ROOT.glob("models/*.py"), *ROOT.glob("examples/*.py")]), ids=lambda s: s.name
)
def test_script_prints_its_answer(script, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [script.name])
    runpy.run_path(str(script), run_name="__main__")
    assert re.search(r"\d", capsys.readouterr().out)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for snippet in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        exec(snippet, names)
    assert len(names) > 1


def test_docstring_examples():
    names = [
        module.name for module in pkgutil.walk_packages(polyopt.__path__, "polyopt.") if "__main__" not in module.name
    ]
    outcomes = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(outcome.attempted for outcome in outcomes) > 0 == sum(outcome.failed for outcome in outcomes)
