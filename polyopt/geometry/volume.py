"""The volume of a normal cone (Definition 6): the chance that Gaussian sites fall into it.

In polar coordinates about an axis inside the cone, it is the mean over directions of the share of the
great circle's weight, ∫ sin^(D−2), that lies before the boundary. Directions are drawn to fit the cone's
shape. In many dimensions they are also annealed towards those that carry the volume (Neal, "Annealed
Importance Sampling"). Draws stay independent, so their scatter gives the standard error.

The normal cone and `summary` call it.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import betainc, betaln, hyp2f1, logsumexp

from polyopt._runtime.clock import Clock
from polyopt._runtime.kernels import Array, summing_kernel
from polyopt._runtime.markup import ShownInWords
from polyopt._runtime.workers import spread
from polyopt.engine.strategy import is_allowed
from polyopt.geometry.rays import Targets, exceeds, gauge
from polyopt.geometry.rounding import Frame

_RAYS_PER_CALL, _RAYS_PER_JOB = 4_000, 100_000
_PLAIN_SHARE = 0.3  # with a smaller effective share of the draws, their scatter understates the error


@dataclass(frozen=True)
class Volume(ShownInWords):
    """A share of all site vectors. `rel_error` is one standard error over the value, and 0 for a closed form."""

    log10: float
    rel_error: float
    reason: str = ""

    @property
    def value(self) -> float:
        """0 where it underflows; `log10` does not."""
        return 10.0**self.log10

    def __str__(self) -> str:
        if self.log10 == -np.inf:
            return "0"
        if not self.rel_error < 1:
            return "not measurable"
        text = f"{10 ** (self.log10 % 1):.2f}e{int(self.log10 // 1)}" if self.log10 < -3 else f"{self.value:.4g}"
        return text + (f" ± {100 * self.rel_error:.2g}%" if self.rel_error else "")


def closed_form(edges: Array, axis: Array) -> Volume:
    """For a cone of up to three dimensions: one half, less the perimeter of the edges' polygon over 4π."""
    units = edges / np.linalg.norm(edges, axis=1, keepdims=True)
    if len(units) > 3:
        section = units / -(units @ axis)[:, None]
        plane = np.linalg.svd(section - section.mean(axis=0), full_matrices=False)[0]
        units = units[np.argsort(np.arctan2(plane[:, 0], plane[:, 1]))]
    following = np.roll(units, 1, axis=0)
    sides = 2 * np.arctan2(np.linalg.norm(units - following, axis=1), np.linalg.norm(units + following, axis=1))
    return Volume(float(np.log10(max(0.5 - sides.sum() / (4 * np.pi), 1e-300))), 0.0)


def estimate(frame: Frame, rel_error: float, rng: np.random.Generator, clock: Clock) -> Volume:
    """Draw until the standard error is at most `rel_error`, or time is up."""
    stages, pace = 1, 0.5
    while True:  # anneal more slowly until no few draws carry the estimate
        logs, pace = _draw(frame, 2000 if stages == 1 else 60, stages, pace, rng, clock.within(clock.remaining / 4))
        if (_suits_plain_sampling(logs) if stages == 1 else logs.std() < 1.0) or len(logs) < 60:
            break
        stages = int(stages * np.clip(logs.var() * (8 if stages == 1 else 1.3), 2, 60 if stages == 1 else 10))
    least = 4000 if stages == 1 else 100
    logs, wanted = np.empty(0), max(least, 1.2 * (1 / _effective_share(logs) - 1) / rel_error**2)
    while True:
        logs = np.append(logs, _draw(frame, int(min(wanted - len(logs), 10**7)) + 1, stages, pace, rng, clock)[0])
        error = np.sqrt(max(1 / _effective_share(logs) - 1, 0.0) / max(len(logs) - 1, 1))
        if error <= rel_error or clock.expired:
            break
        wanted = len(logs) * np.clip(1.1 * (error / rel_error) ** 2, 1.2, 4)
    log10 = min(float(logsumexp(logs) - np.log(len(logs))) / np.log(10), 0.0)
    if _effective_share(logs) * len(logs) < 10:
        return Volume(log10, np.inf, "Time ran out before the error could be estimated; the value is likely too low.")
    return Volume(log10, float(error))


def _suits_plain_sampling(logs: Array) -> bool:
    return is_allowed("plain sampling") and _effective_share(logs) > _PLAIN_SHARE


def _effective_share(logs: Array) -> float:
    weights = np.exp(logs - logs.max())
    return float(weights.mean() ** 2 / np.square(weights).mean())


def _draw(
    frame: Frame, count: int, stages: int, pace: float, rng: np.random.Generator, clock: Clock
) -> tuple[Array, float]:
    """Logarithms of up to `count` independent, unbiased estimates, at least one; and a better `pace`.

    The jobs and their seeds do not depend on the number of workers, so neither does the result.
    """
    per_job = max(min(math.ceil(count / 4), _RAYS_PER_JOB // stages), 1)
    counts = [min(per_job, count - done) for done in range(0, count, per_job)]
    jobs = list(zip(counts, rng.integers(2**63, size=len(counts)).tolist()))
    draw = partial(_draw_in_turn, frame.shooter.targets, frame.spread, stages, pace, clock)
    parts, paces = zip(*(list(spread(draw, jobs, clock, threads=True)) or [draw(jobs[0])]))
    return np.concatenate(parts), float(np.median(paces))


def _draw_in_turn(
    targets: Targets, shape: Array, stages: int, pace: float, clock: Clock, job: tuple[int, int]
) -> tuple[Array, float]:
    count, rng, widths = job[0], np.random.default_rng(job[1]), np.linalg.norm(shape, axis=0)
    m, per_call = len(widths), max(1, _RAYS_PER_CALL // stages)
    parts: list[Array] = []
    directions = np.ascontiguousarray((shape / widths).T)
    for done in range(0, count, per_call):
        if parts and clock.expired:
            break
        logs, gauges, accepted = _anneal(targets, directions, widths, min(per_call, count - done), stages, pace, rng)
        parts.append(logs + np.log(widths).sum() + _log_share_over_proxy(gauges, m))
        pace = min(pace * np.exp(np.clip(accepted - 0.35, -0.3, 0.3)), 1.0) if stages > 1 else pace
    return np.concatenate(parts), pace


def _log_share_over_proxy(gauges: Array, m: int) -> Array:
    """With the boundary at the angle φ = arccot(gauge): log of ∫_0^φ sin^(m−1) / ∫_0^π, less `_proxy`."""
    sine_squared = 1 / (1 + gauges**2)
    narrow = np.log(hyp2f1(0.5, m / 2, m / 2 + 1, np.minimum(sine_squared, 0.5)) / m) - betaln(m / 2, 0.5)
    half = np.maximum(betainc(m / 2, 0.5, sine_squared) / 2, 1e-300)
    wide = np.log(np.where(gauges > 0, half, 1 - half)) + m / 2 * np.log1p(np.maximum(gauges, 0) ** 2)
    return np.where(gauges > 1, narrow, wide)


@summing_kernel
def _direction(normal: Array, directions: Array, widths: Array, out: Array) -> float:
    """Fill `out` with the unit direction of a Gaussian draw. Returns the log of how much the shape stretched it."""
    plain, stretched = 0.0, 0.0
    for index in range(len(widths)):
        plain, stretched = plain + normal[index] ** 2, stretched + (normal[index] * widths[index]) ** 2
    for entry in range(len(out)):
        out[entry] = 0.0
    for index in range(len(widths)):
        factor, row = normal[index] * widths[index] / np.sqrt(stretched), directions[index]
        for entry in range(len(out)):
            out[entry] += factor * row[entry]
    return 0.5 * np.log(stretched / plain)


@summing_kernel
def _proxy(level: float, stretch: float, m: int) -> float:
    """Nearly a direction's log weight: m log sin φ, less the log of its density."""
    return -m * (0.5 * np.log1p(max(level, 0.0) ** 2) + stretch)


@summing_kernel
def _anneal(
    targets: Targets, directions: Array, widths: Array, count: int, stages: int, pace: float, rng: np.random.Generator
) -> tuple[Array, Array, float]:
    """Per chain, its log weight under `_proxy` and its last gauge; and the share of accepted steps."""
    size, m = len(targets.begin), len(widths)
    floats, integers = np.empty((size + 1, size)), np.empty((size + 1, size), np.int64)
    hit, spare, ray = np.full(size + 1, -1), np.full(size + 1, -1), np.empty(directions.shape[1])
    logs, gauges, normal, trial, level, accepted = np.empty(count), np.empty(count), np.empty(m), np.empty(m), 0.0, 0
    for chain in range(count):
        for index in range(m):
            normal[index] = rng.standard_normal()
        stretch = _direction(normal, directions, widths, ray)
        level = gauge(targets, ray, 0.5 * level, hit, floats, integers)
        weight = _proxy(level, stretch, m)
        logs[chain] = weight / stages
        for stage in range(1, stages):
            step = min(pace * np.sqrt(1 / (0.1 + stage / stages)), 1.0)
            for index in range(m):
                trial[index] = np.sqrt(1 - step * step) * normal[index] + step * rng.standard_normal()
            stretch = _direction(trial, directions, widths, ray)
            # The step is accepted if its gauge is at most this, which one look at the graph decides.
            allowed = np.expm1(min(2 * ((-np.log(rng.random()) * stages / stage - weight) / m - stretch), 200.0))
            if allowed > 0 and not exceeds(targets, ray, np.sqrt(allowed), spare, floats, integers):
                level, normal, trial = gauge(targets, ray, 0.8 * level, hit, floats, integers), trial, normal
                weight, accepted = _proxy(level, stretch, m), accepted + 1
            logs[chain] += weight / stages
        gauges[chain] = level
    return logs, gauges, accepted / max(count * (stages - 1), 1)
