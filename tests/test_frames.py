"""Data frames and notebooks."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from test_pictures import X

import polyopt

FRAME = pd.DataFrame(X, [f"shop {row}" for row in range(len(X))], ["x", "y"])


def test_results_keep_the_index(tmp_path):
    problem = polyopt.Problem(FRAME, 3)
    solved = polyopt.solve(problem)
    for result in (solved, polyopt.local_search(problem), polyopt.choose_k(problem, 4).result):
        assert FRAME.join(result.to_series()).cluster.tolist() == result.labels.tolist()
    polyopt.save(problem, solved, tmp_path / "r.json")
    assert polyopt.verify(problem, polyopt.load(tmp_path / "r.json"))


def test_a_series_in_another_order_is_refused():
    values = pd.Series(np.arange(len(X)) % 3, FRAME.index)
    with pytest.raises(polyopt.InputError, match=r"weights\.loc"):
        polyopt.Problem(FRAME, 3, weights=values[::-1])
    with pytest.raises(polyopt.InputError, match=r"labels\.loc"):
        polyopt.audit(polyopt.Problem(FRAME, 3, weights=values), values[::-1])


def test_a_labelled_matrix_is_matched_by_label():
    matrix = pd.DataFrame(np.linalg.norm(X[:, None] - X, axis=2), FRAME.index, FRAME.index)
    problem = polyopt.Problem(matrix[FRAME.index[::-1]], 3, "kmedian", metric="precomputed")
    assert (matrix.to_numpy() == problem.X).all()


def test_html_says_what_the_text_says_and_escapes_names():
    problem, labels = polyopt.Problem(FRAME, 3), [f"<b>{row % 3}" for row in range(len(X))]
    result, comparison = polyopt.solve(problem), polyopt.compare(problem, {"<b>": labels})
    cone = polyopt.PartitionPolytope.single_shape(X, result.labels).normal_cone(result.labels)
    others = polyopt.choose_k(problem, 4), polyopt.verify(problem, result), cone.stability(), cone.is_vertex()
    for shown in (result, comparison["<b>"], cone.volume(), *others):
        assert str(shown).splitlines()[0] in shown._repr_html_() and "<b>" not in shown._repr_html_()
    assert "<td>&lt;b&gt;</td>" in comparison._repr_html_()


def test_a_variant_keeps_the_index():
    frame = pd.DataFrame(np.random.default_rng(0).random((9, 2)), index=list("ihgfedcba"))
    problem = polyopt.Problem(frame, 2)
    assert polyopt.solve(dataclasses.replace(problem, k=3)).to_series().index.equals(frame.index)
    assert dataclasses.replace(problem, X=problem.X[:5]).index is None
