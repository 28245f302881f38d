import json
import sys
from types import SimpleNamespace

import pytest

from polyopt.cli.main import main


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run the command in a scratch folder, after writing the files given as keywords (`a_csv` is a.csv)."""
    monkeypatch.chdir(tmp_path)

    def run(arguments, **files):
        for name, content in files.items():
            (tmp_path / name.replace("_", ".")).write_bytes(content if isinstance(content, bytes) else content.encode())
        monkeypatch.setattr(sys, "argv", ["polyopt", *arguments.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        fields = json.loads(out) if "--json" in arguments and out else None
        return SimpleNamespace(code=stop.value.code, out=out, err=err, json=fields)

    return run
