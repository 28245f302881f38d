"""The recipes and the README's commands run as they are printed, and the reference lists what is public."""

import re
import shutil
from pathlib import Path

import pytest

import polyopt

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    "page", [*sorted(ROOT.glob("docs/recipes/*.md")), ROOT / "README.md"], ids=lambda page: page.stem
)
def test_a_recipe_runs(page, cli):
    shutil.copy(ROOT / "examples" / "shops.csv", "shops.csv")
    text = page.read_text("utf-8")
    for snippet in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(snippet, {})
    assert all(Path(name).exists() for name in re.findall(r'savefig\("(.*)"\)', text))
    assert all(cli(command).code == 0 for command in re.findall(r"^polyopt (\S+ shops.*)", text, re.MULTILINE))


def test_the_reference_has_each_public_name_with_its_docstrings_summary():
    listed = dict(
        re.findall(r"^\| `(\w+)` \| (.*) \|$", (ROOT / "docs" / "reference.md").read_text("utf-8"), re.MULTILINE)
    )
    summaries = {name: " ".join(getattr(polyopt, name).__doc__.split("\n\n")[0].split()) for name in polyopt.__all__}
    assert listed == summaries
