"""Pictures and the report."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import polyopt
from polyopt import plot

LABELS = np.repeat([0, 1, 2], 8)
X = np.random.default_rng(0).normal(size=(24, 2)) + np.array([[-5, 2], [5, 3], [0, -6]])[LABELS]
FRAME = pd.DataFrame({"name": [f"<b>shop {row}" for row in range(24)], "$x_{$": X[:, 0], "y": X[:, 1]})


def axes():
    return Figure().subplots()


def test_each_point_is_drawn_in_its_own_cell():
    result = polyopt.solve(problem := polyopt.Problem(X, 3))
    diagram = polyopt.PartitionPolytope.single_shape(X, result.labels).power_diagram(result.labels)
    cells = plot.clusters(problem, result, axes(), diagram=diagram).patches
    inside = np.array([cell.get_path().contains_points(X) for cell in cells])
    assert (inside == (result.labels == np.arange(3)[:, None])).all()


def test_a_projection_is_announced():
    problem = polyopt.Problem(np.hstack([X, X]), 3, "kmedian")
    ax = plot.depots(problem, polyopt.solve(problem), axes())
    assert "4 dimensions, with 100%" in ax.get_title() and len(ax.collections[0].get_segments()) == 24


def test_curves_end_at_the_result():
    problem = polyopt.Problem(X, 3, "kmedian")
    best, local = polyopt.solve(problem), polyopt.local_search(problem, start=[0, 1, 2], trace=True)
    costs, bounds = (line.get_ydata() for line in plot.progress(best, axes()).lines)
    assert len(costs) > 1 and (bounds <= best.cost * (1 + 1e-12)).all() and costs[-1] == best.cost
    assert plot.swap_trace(local, axes()).lines[0].get_ydata()[-1] == pytest.approx(local.cost)
    assert plot.elbow(polyopt.choose_k(polyopt.Problem(X), 5), axes()).lines[1].get_xdata()[0] == 3


def test_geometry_pictures():
    polytope = polyopt.PartitionPolytope.single_shape(X, LABELS)
    assert len(plot.site_regions(polytope.normal_cone(LABELS), axes()).patches) == 6
    ax = plot.difference_graph(polytope.difference_graph(LABELS, np.roll(LABELS, 1)), axes())
    assert {"rows 0", "rows 8", "rows 16"} <= {text.get_text() for text in ax.texts}


@pytest.mark.parametrize("options", ["", "-k 3 --objective kmedian --size-max 8", "--objective single-linkage"])
def test_the_report_keeps_text_as_text(cli, tmp_path, options):
    run = cli(f"report a.csv --id name {options}", a_csv=FRAME.to_csv(index=False))
    page = (tmp_path / "report.html").read_text("utf-8")
    assert run.code == 0 and "form 3 clusters" in page and page.count("<img") == 2
    assert "&lt;b&gt;shop" in page and "<b>" not in page


def test_the_report_compares_labels_and_spares_its_input(cli, tmp_path):
    text = FRAME.assign(region=np.roll(LABELS, 1)).to_csv(index=False)
    assert cli("report a.csv --labels region -o r.html", a_csv=text).code == 0
    assert "more than the best possible" in (tmp_path / "r.html").read_text("utf-8")
    assert cli("report a.csv -o a.csv").code == 2 and (tmp_path / "a.csv").read_text() == text
