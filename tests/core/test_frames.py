"""Data frames and notebooks."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure

import polyopt
from polyopt import InputError, Problem, plot
from polyopt._runtime import naming
from polyopt.core import sphere
from tests.report.test_pictures import X

FRAME = pd.DataFrame(X, [f"shop {row}" for row in range(len(X))], ["x", "y"])


def test_results_keep_the_index(tmp_path):
    problem = polyopt.Problem(FRAME, 3)
    solved = polyopt.solve(problem)
    for result in (solved, polyopt.local_search(problem), polyopt.choose_k(problem, 4).result):
        assert FRAME.join(result.to_series()).cluster.tolist() == result.labels.tolist()
    polyopt.save(problem, solved, tmp_path / "r.json")
    assert polyopt.verify(problem, polyopt.load(tmp_path / "r.json"))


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


EQUATOR = pd.DataFrame({"lon": [0.0, 1, 3, 100], "lat": [0.0, 0, 0, 0]}, list("abcd"))
LINE = pd.DataFrame({"x": [0.0, 1, 3, 10], "y": [5.0, 5, 5, 5]}, list("abcd"))
KM_PER_DEGREE = np.radians(sphere.EARTH_RADIUS)


@pytest.mark.parametrize(
    ("names", "found"),
    [
        ("zip,lng,Latitude", (2, 1)),
        ("latDeg,lonDeg", (0, 1)),
        ("Longitude (°E),Latitude (°N)", (1, 0)),
        ("store_lat,long_name,store_long", (0, 2)),
        ("population,length", None),
        ("latency,long", None),
        ("lat,long term", None),
    ],
)
def test_place_columns(names, found):
    assert sphere.place_columns(names.split(",")) == found


def test_two_pairs_of_place_columns_are_a_question():
    with pytest.raises(InputError, match="from_lat, from_lon; to_lat, to_lon"):
        sphere.place_columns(["from_lat", "from_lon", "to_lat", "to_lon"])


def test_positions_list_what_does_not_match():
    assert naming.positions("cac", "abc", "keys", complete=False).tolist() == [2, 0, 2]
    with pytest.raises(InputError, match=r"Unknown: 'z'\. Repeated in the data: 'b'\. Repeated: 'a'\. Missing: 'c'"):
        naming.positions("aabz", "abbc", "keys", complete=True)
    with pytest.raises(InputError, match="8, 9 and 5 more"):
        naming.positions(range(15), "a", "keys", complete=False)


@pytest.mark.parametrize("frame", [EQUATOR, EQUATOR[["lat", "lon"]], pl.DataFrame(EQUATOR.to_dict("list"))])
def test_latitude_and_longitude_are_places(frame):
    problem = Problem(frame, 2, "kmedian")
    for same in (problem, dataclasses.replace(problem, k=2), problem.with_k(2)):
        result = polyopt.solve(same)
        assert same.metric == "haversine" and same.columns == ("lat", "lon")
        assert result.cost == pytest.approx(3 * KM_PER_DEGREE)
        assert sorted(result.centers.tolist()) == [[0, 1], [0, 100]]
    drawn = plot.depots(problem, result, Figure().subplots()).collections[1].get_offsets()
    assert sorted(drawn.tolist()) == EQUATOR.to_numpy().tolist()


def test_a_given_metric_or_a_third_column_overrides():
    flat = Problem(EQUATOR, 2, metric="euclidean")
    assert flat.fingerprint == Problem(EQUATOR.to_numpy(), 2).fingerprint
    assert dataclasses.replace(flat, metric="haversine").fingerprint == Problem(EQUATOR, 2).fingerprint
    assert Problem(EQUATOR.assign(height=1), 2).metric == "euclidean"


def test_candidates_columns_are_matched_by_name():
    sites = pd.DataFrame({"Longitude": [7.0], "Latitude": [2.0]})
    assert Problem(EQUATOR, 1, "kmedian", candidates=sites).candidates.tolist() == [[2, 7]]
    assert Problem([[0, 0]], 1, "kmedian", metric="haversine", candidates=sites).candidates.tolist() == [[2, 7]]
    problem = dataclasses.replace(Problem(LINE, 1, "kmedian"), candidates=LINE[["y", "x"]])
    assert problem.candidates.tolist() == LINE.to_numpy().tolist()
    with pytest.raises(InputError, match=r"Unknown: 'z'\. Missing: 'y'"):
        Problem(LINE, 1, "kmedian", candidates=LINE.rename(columns={"y": "z"}))
    with pytest.raises(InputError, match="order is unclear"):
        Problem(EQUATOR, 1, "kmedian", candidates=[[7, 2]])


def test_bad_coordinates_are_named():
    with pytest.raises(InputError, match=r"'lat' of X is named as a latitude.*'d'.*100.*metric='euclidean'"):
        Problem(EQUATOR.set_axis(["lat", "lon"], axis=1), 2)
    for kind in ("float64", "Float64"):
        with pytest.raises(InputError, match=r"2 row\(s\): 'a', 'd'"):
            Problem(LINE.assign(y=[None, 1, 1, None]).astype(kind), 2)


def test_series_are_joined_by_label():
    values = pd.Series({"c": 3, "a": 1, "d": 4, "b": 2})
    names = ("weights", "demand", "opening_cost", "size_max", "load_max")
    problem = Problem(LINE, None, "facility-location", **dict.fromkeys(names, values))
    assert all(list(getattr(problem, name)) == [1, 2, 3, 4] for name in names)
    assert Problem(LINE, 2, weights=values.reset_index(drop=True)).weights.tolist() == [3, 1, 4, 2]
    with pytest.raises(InputError, match=r"weights .* Unknown: 'e'\. Missing: 'a'"):
        Problem(LINE, 2, weights=values.rename({"a": "e"}))
    labels = pd.Series({"d": "far", "a": "near", "b": "near", "c": "near"})
    assert polyopt.audit(Problem(LINE, 2, "kmedian"), labels).cost == 3


def test_sites_have_their_own_labels():
    costs, matrix = pd.Series({"x": 1, "y": 2}), LINE[["y", "x"]]
    for keywords in ({"X": matrix, "metric": "precomputed"}, {"X": LINE, "candidates": LINE[:2].set_axis(["y", "x"])}):
        problem = Problem(k=1, objective="facility-location", **keywords)
        for fixed in (["x"], "x", costs == 1):
            variant = dataclasses.replace(problem, opening_cost=costs, fixed=fixed)
            assert variant.opening_cost.tolist() == [2, 1] and variant.shapes.fixed.tolist() == [1]


def test_pairs_by_label():
    for pairs in ([("d", "a")], pd.DataFrame([["d", "a"]]), [(3, 0)]):
        assert Problem(LINE, 2, together=pairs).shapes.together.tolist() == [[3, 0]]
    with pytest.raises(InputError, match=r"apart .* Unknown: 'e'"):
        Problem(LINE, 2, apart=[("a", "e")])


def test_numbers_are_labels_or_positions_only_where_that_is_clear():
    frame = LINE.set_axis([1, 2, 3, 4])
    for pairs, rows in (([(0, 1)], [[0, 1]]), ([(2, 4)], [[1, 3]]), (pd.MultiIndex.from_tuples([(2, 3)]), [[1, 2]])):
        problem = pickle.loads(pickle.dumps(Problem(frame, 2, apart=pairs)))
        assert (
            dataclasses.replace(problem, k=3).shapes.apart.tolist() == problem.with_k(3).shapes.apart.tolist() == rows
        )
    assert Problem(frame, 2, "kmedian", fixed=pd.Index([2])).shapes.fixed.tolist() == [1]
    with pytest.raises(InputError, match=r"pandas\.Index\(fixed\).*reset_index"):
        Problem(frame, 2, "kmedian", fixed=[2])


@pytest.mark.parametrize("columns", [["lon", "lat"], ["lat", "lon"]])
def test_verify_explains_a_result_for_flat_degrees(columns, tmp_path):
    flat = Problem(EQUATOR[columns].to_numpy(), 2, "kmedian")
    polyopt.save(flat, polyopt.solve(flat), tmp_path / "r.json")
    saved = polyopt.load(tmp_path / "r.json")
    assert 'metric="euclidean"' in polyopt.verify(Problem(EQUATOR[columns], 2, "kmedian"), saved).reason
    assert polyopt.verify(Problem(EQUATOR[columns], 2, "kmedian", metric="euclidean"), saved)


def test_a_frame_of_first_centres_is_read_by_its_column_names():
    places = pd.DataFrame({"lon": [10.0, 11, 50, 51], "lat": [50.0, 51, 10, 11]})
    result = polyopt.local_search(polyopt.Problem(places, 2), start=places.iloc[[0, 2]])
    assert result.labels.tolist() == [0, 0, 1, 1]
