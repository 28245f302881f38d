"""Times every feature through each interface, with peak memory, beside the fastest peer.

`sizes` uses friendly groups at three sizes, and `kinds` the usual size on awkward data.
"""

import argparse
import contextlib
import multiprocessing
import os
import re
import resource
import signal
import tempfile
from typing import NamedTuple

import numpy as np
from common import timed
from features import FEATURES, LIMIT
from inputs import KINDS, draw

import polyopt

PATIENCE = 2 * LIMIT  # seconds, after which a run is stopped


class Run(NamedTuple):
    seconds: float
    megabytes: float = 0.0
    cost: float | None = None
    remark: str = "stopped"


def describe(value):
    if isinstance(value, polyopt.Result):
        unfinished = value.status != "optimal" and value.stopped_by != "local_optimum"
        return value.cost, f"gap {100 * value.gap:.2g}%" * unfinished
    if isinstance(value, polyopt.Choice):
        return None, "not proven" * (not value.proven)
    return value if isinstance(value, float) else None, ""


def measure(tool, X, k):
    """The median of up to 25 runs, within half a second. A quick first run, which may load kernels, does not count."""
    call = tool(X, k)
    value, first = timed(call)
    times = [first] * (first > 4)
    while len(times) < 25 and sum(times) < 0.5:
        value, seconds = timed(call)
        times.append(seconds)
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return Run(float(np.median(times)), peak / 1024, *describe(value))


def serve(name, tool_name, seed, connection):
    """Measures the cases that it is sent, after a small one that loads what the tool needs."""
    os.setpgrp()
    feature = FEATURES[name]
    tool = (feature.ours | feature.peers)[tool_name]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        tool(*draw("groups", feature.sizes[0], feature.k, seed + 1))()
        connection.send("ready")
        for kind, n in iter(connection.recv, None):
            try:
                connection.send(measure(tool, *draw(kind, n, feature.k, seed)))
            except polyopt.PolyoptError as error:
                connection.send(Run(np.inf, remark=type(error).__name__))


def runs_of(name, tool_name, cases, seed):
    """Each tool has its own process, and a new one after a run that had to be stopped."""
    context, runs = multiprocessing.get_context("spawn"), []
    while len(runs) < len(cases):
        ours, theirs = context.Pipe()
        process = context.Process(target=serve, args=(name, tool_name, seed, theirs))
        process.start()
        theirs.close()
        ours.recv()
        for case in cases[len(runs) :]:
            ours.send(case)
            if not ours.poll(PATIENCE):
                os.killpg(process.pid, signal.SIGKILL)
                runs.append(Run(PATIENCE))
                break
            runs.append(ours.recv())
        else:
            ours.send(None)
        process.join()
    return runs


def compare(name, cases, seed, wanted):
    feature, found = FEATURES[name], {}
    tools = list(filter(re.compile(wanted).fullmatch, feature.ours))
    for tool in filter(re.compile(wanted).fullmatch, [*tools, *feature.peers] if tools else []):
        is_model = tool in ("Pyomo", "spopt", "textbook")  # ten times the points is a hundred times the model
        affordable = [case for case in cases if not is_model or case[1] <= feature.sizes[1]]
        found[tool] = dict(zip(affordable, runs_of(name, tool, affordable, seed)))
    for case in cases:
        peers = {peer: found[peer][case] for peer in feature.peers if case in found.get(peer, {})}
        for tool in (tool for tool in tools if case in found[tool]):
            run = found[tool][case]
            line = f"{name:25}{tool:10}{case[0]:12}{case[1]:>10,}"
            line += f"{run.seconds:10.4f} s{run.megabytes:6.0f} MB  {run.remark:11}"
            if peers and tool != "command":  # no peer has a command, whose start-up would count
                peer = min(peers, key=lambda peer: peers[peer].seconds)
                theirs = peers[peer]
                line += f"{'>' * bool(theirs.remark):1}{theirs.seconds / run.seconds:8.1f}x {peer}"
                line += f", {theirs.megabytes:.0f} MB" * (not theirs.remark)
                line += f", cost {run.cost / theirs.cost - 1:+.2%}" if run.cost and theirs.cost else ""
            print(line, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help="sizes, kinds, or by default both")
    parser.add_argument("--features", default=".*", help="a regular expression for their names")
    parser.add_argument("--tools", default=".*", help="the same for function, estimator, command, Pyomo and peers")
    parser.add_argument("--seed", type=int, default=2027)
    arguments = parser.parse_args()
    for section in arguments.sections or ("sizes", "kinds"):
        for name in filter(re.compile(arguments.features).fullmatch, FEATURES):
            sizes = FEATURES[name].sizes
            cases = (
                [("groups", n) for n in sizes] if section == "sizes" else [(kind, sizes[1]) for kind in list(KINDS)[1:]]
            )
            compare(name, cases, arguments.seed, arguments.tools)
