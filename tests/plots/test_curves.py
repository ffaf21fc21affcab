import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import jaxcollapse as jc
from jaxcollapse import plots
from tests.plots.results import legend, lines, made_up


def bar_lengths(container):
    return [segment[1, 1] - segment[0, 1] for segment in container[2][0].get_segments()]


@pytest.mark.parametrize(
    ("over", "fixed"), [("lam", {"T": 10}), ("T", {"lam": 0.1}), ("n", {"lam": 0.1})]
)
def test_each_curve_shows_its_cells(over, fixed):
    result = made_up(n=[5, 0, 1], lam=[1.0, 1e-3, 0.1]).sel(fixed)
    ax = plots.risk(result, over=over)
    rising = result.sortby(list(result.dims)).transpose(..., over)
    drawn = zip(ax.containers, lines(ax, "_theory"), rising["risk_mean"], strict=True)
    for marks, theory, mean in drawn:
        np.testing.assert_allclose(marks[0].get_xydata(), np.c_[rising[over], mean])
        np.testing.assert_allclose(bar_lengths(marks), 0.1 * mean)
        np.testing.assert_allclose(theory.get_ydata(), 1.1 * mean)
        assert theory.get_linestyle() == "--"
        assert theory.get_color() == marks[0].get_color()


def test_the_bars_can_be_the_spread_of_the_seeds():
    result = made_up(n=1, T=10, seeds=9)
    ax = plots.risk(result, bars="std")
    np.testing.assert_allclose(bar_lengths(ax.containers[0]), 0.3 * result["risk_mean"][0, 0])
    assert "simulation ± 1 s.d." in legend(ax)


def test_zero_and_infinite_ridges_have_ticks_of_their_own():
    ax = plots.risk(made_up(n=1, T=10, lam=[0, 1e-3, 1e-2, 1, np.inf]))
    x = ax.containers[0][0].get_xdata().astype(float)
    ticks = {tick.get_text(): tick.get_position()[0] for tick in ax.get_xticklabels()}
    assert ax.get_xscale() == "log"
    assert ax.get_xlim()[0] < ticks["$0$"] == x[0] < 1e-3
    assert ax.get_xlim()[1] > ticks[r"$\infty$"] == x[-1] > 1


def test_infinite_means_and_variances_are_marked():
    mean, error = [np.inf, 2, 1, 1], [np.inf, np.inf, 0.1, 0.1]
    ax = plots.risk(made_up(n=1, T=10, risk_mean=mean, risk_stderr=error))
    assert list(lines(ax, "_infinite")[0].get_xdata()) == [1e-3]
    assert list(lines(ax, "_infinite variance")[0].get_xdata()) == [1e-2]
    assert {"infinite risk", "infinite variance"} <= set(legend(ax))


def test_one_seed_with_no_theory_is_a_plain_line():
    ax = plots.risk(made_up(n=1, T=10, seeds=1, risk_stderr=np.nan, theory=np.nan))
    assert legend(ax) == ["simulation"]
    assert ax.containers[0][0].get_linestyle() == "-"


def test_with_no_problem_the_star_is_the_best_ridge_tried():
    ax = plots.risk(made_up(n=[0, 9], T=10), best=True, ls=":", c="red")
    stars = [star.get_xydata()[0] for star in lines(ax, "_best")]
    np.testing.assert_allclose(stars, [[0.01, 0.1], [0.1, 1.0]])
    assert ax.containers[0][0].get_linestyle() == ":"


def test_a_schedule_is_named_by_its_exponent():
    result = made_up(n=1, T=[10, 100, 1000], lam=jc.Schedule([0.5, 1.0]))
    assert legend(plots.risk(result))[:2] == [r"$\ell = 0.5$", r"$\ell = 1$"]
    assert r"\ell = 0.5" in plots.risk(result.sel(ell=0.5)).get_title()
    for over, x in ("ell", [0.5, 1]), ("lam", [0.01, 0.1]):
        drawn = plots.risk(result.sel(T=100), over=over).containers[0][0]
        np.testing.assert_allclose(drawn.get_xdata().astype(float), x)


def test_many_generations_get_a_colour_bar():
    ax = plots.risk(made_up(n=range(40), T=10), over="lam")
    assert len({tuple(marks[0].get_color()) for marks in ax.containers}) == 40
    assert ax.figure.axes[1].get_yticklabels()[-1].get_text() == "$n = 39$"


def test_a_variable_on_another_axis_is_no_obstacle():
    result = made_up(n=1, T=10).assign(weight=("generation", [0.5, 0.6]))
    assert len(plots.risk(result).containers) == 1
    with pytest.raises(ValueError, match="'sigma': select one"):
        plots.risk(result.expand_dims(sigma=2))


def test_the_given_axes_is_used_and_no_setting_changes():
    before, (_, ax) = dict(matplotlib.rcParams), plt.subplots()
    assert plots.risk(made_up(), ax) is ax
    assert len(plt.get_fignums()) == 1
    assert dict(matplotlib.rcParams) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"over": "ell"}, "over"), ({"bars": "ci"}, "bars"), ({"over": "T", "best": True}, "best")],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        plots.risk(made_up(), **arguments)


def some(*values):
    return st.lists(st.sampled_from(values), min_size=1, max_size=3, unique=True)


@pytest.mark.filterwarnings("error")
@given(
    some(0, 1, 7, 1000),
    some(1, 300, 10**12),
    some(0.0, 1e-9, 0.5, np.inf),
    st.sampled_from([0.0, 1.0, np.inf, np.nan]),
    st.sampled_from(["n", "T", "lam"]),
    st.sets(st.sampled_from(["n", "T", "lam"])),
)
def test_every_cell_of_any_selection_is_in_view(n, T, lam, odd, over, selected):
    result = made_up(n, T, lam)
    for name in result:
        result[name][0, 0, 0] = odd
    result = result.isel(dict.fromkeys(selected, 0))
    ax = plots.risk(result, Figure().add_subplot(), over=over)
    ax.figure.draw_without_rendering()
    points = np.concatenate([np.empty((0, 2)), *(c[0].get_xydata() for c in ax.containers)])
    points = points[np.isfinite(points[:, 1])]
    assert len(points) == np.isfinite(result["risk_mean"]).sum()
    assert (abs((ax.transData - ax.transAxes).transform(points) - 0.5) <= 0.5).all()
