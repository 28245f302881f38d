"""The log of methods, under `--verbose` and through the `polyopt` logger."""

import io
import logging
import sys
import time

import pytest

import polyopt
from polyopt._runtime.progress import showing_progress
from tests.scripting.edits import for_the_mip_solver

POINTS = "x,y,team\n0,0,a\n1,0,a\n0,2,a\n9,9,b\n9,7,b\n8,9,b\n"
X = [[0], [1], [2], [10], [11], [13]]


@pytest.mark.parametrize("command", ["solve -k 2", "audit --labels team", "choose-k", "report -k 2"])
def test_verbose_logs_on_standard_error_only(cli, command):
    arguments = f"{command} a.csv --objective single-linkage"
    loud, quiet = cli(f"{arguments} --verbose", a_csv=POINTS), cli(arguments)
    assert loud.code == quiet.code == 0
    assert "spanning tree: " in loud.err and "spanning tree ended" in loud.err
    assert "spanning tree: " not in loud.out + quiet.err


def test_verbose_is_not_saved_and_verify_takes_it(cli, tmp_path):
    cli("solve a.csv -k 2 --objective single-linkage --verbose --save p.json", a_csv=POINTS)
    assert "verbose" not in (tmp_path / "p.json").read_text()
    assert cli("verify a.csv p.json --verbose").code == 0


def test_the_logger_follows_choose_k_and_a_model(caplog):
    problem = polyopt.Problem(X, 2, "kmedian")
    with caplog.at_level(logging.INFO, "polyopt"):
        polyopt.choose_k(polyopt.Problem(X, objective="single-linkage"))
        polyopt.solve(problem, model=for_the_mip_solver(problem))
    assert "k = 3: cost" in caplog.text and "MIP solver ended" in caplog.text


def test_the_log_replaces_the_live_line(caplog, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", stream)
    with caplog.at_level(logging.INFO, "polyopt"), showing_progress("Working"):
        time.sleep(0.8)
    assert stream.getvalue() == ""
