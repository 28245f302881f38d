"""The proven elbow beside solving every k, and single linkage."""

import numpy as np
from common import grouped, report, run_sections, timed

import polyopt


def elbow(data):
    for name in ("ruspini", "iris", "gr666"):  # the first also loads the kernels
        X = np.loadtxt(f"{data}/mssc/{name}.txt", skiprows=1)
        every = sum(timed(polyopt.solve, polyopt.Problem(X, k))[1] for k in range(1, 11))
        choice, seconds = timed(polyopt.choose_k, polyopt.Problem(X), 10)
        print(
            f"{name}: k = {choice.k}, proven: {choice.proven}, {seconds:.2f} s; "
            f"every k: {every:.2f} s, {every / seconds:.1f}x"
        )


def linkage(_):
    rng = np.random.default_rng(0)
    polyopt.solve(polyopt.Problem(rng.random((200, 2)), 3, "single-linkage"))
    for name, X in (("uniform", rng.random((100_000, 2))), ("grouped", grouped(rng, 100_000, 2, 10, 30))):
        report(f"100,000 {name}", *timed(polyopt.solve, polyopt.Problem(X, 10, "single-linkage")))


if __name__ == "__main__":
    run_sections(__doc__, {"elbow": elbow, "linkage": linkage})
