"""A few hundred nodes that stand for a spectrum of any length.

Whatever the theory sums over the modes is a smooth function of log s, times either 1 or the mode's
power. On a panel of log s that function equals its Chebyshev interpolant to rounding, so each mode
can hand its count and its power to the panel's nodes. This runs on the host, in float64.
"""

import numpy as np
from numpy.polynomial import chebyshev

from .modes import Modes

ORDER = 16  # nodes to a panel
WIDE = 1.5  # a panel's width in log s, for one ridge fit: its poles are π from the real line
NARROW = 0.5  # for long chains of fits and for complex ridges, which come within 0.8 of it
CHUNK = 4096  # modes at a time, whose polynomials fit in the cache
FEW = 64  # a spectrum this short is kept as it is
STEP = 32  # the count of nodes is a multiple of this, so that problems share compiled programs

_PLACES = chebyshev.chebpts1(ORDER)
_TO_NODES = np.linalg.inv(chebyshev.chebvander(_PLACES, ORDER - 1))


def condense(spectrum: np.ndarray, w0: np.ndarray, width: float | None) -> Modes:
    """The positive modes, with nodes in place of those that crowd a panel of this width.

    With no width, every mode stays in its place.
    """
    if width is None:
        return Modes(*_each(spectrum, w0))
    if (spectrum[1:] > spectrum[:-1]).any():
        order = np.argsort(spectrum)[::-1]
        spectrum, w0 = spectrum[order], w0[order]
    d, rising = len(spectrum), spectrum[::-1]
    rank = d - int(rising.searchsorted(0, "right"))
    panels, start = [np.zeros((len(Modes._fields), 0))], 0
    while start < rank:
        end = d - int(rising.searchsorted(spectrum[start] * np.exp(-width)))
        end = rank if rank <= FEW else min(end, rank)
        panels.append(_panel(spectrum[start:end], w0[start:end], exact=rank <= FEW))
        start = end
    table = np.concatenate(panels, axis=1)
    padded = np.zeros((len(table), max(STEP, table.shape[1] + -table.shape[1] % STEP)))
    padded[:, : table.shape[1]] = table
    return Modes(*padded)


def _each(spectrum: np.ndarray, w0: np.ndarray) -> np.ndarray:
    ones = np.ones(len(spectrum))
    return np.array([spectrum, ones, spectrum * w0 * w0, spectrum, ones])


def _panel(spectrum: np.ndarray, w0: np.ndarray, exact: bool) -> np.ndarray:
    """The fields of ``Modes``, stacked, for falling eigenvalues."""
    size, top, bottom = len(spectrum), spectrum[0], spectrum[-1]
    if top == bottom:
        return np.array([top, size, (spectrum * w0) @ w0, top, size])[:, None]
    if exact or size <= ORDER:
        return _each(spectrum, w0)
    half = np.log(top / bottom) / 2
    moments = np.zeros((2, ORDER))
    for start in range(0, size, CHUNK):
        s, w = spectrum[start : start + CHUNK], w0[start : start + CHUNK]
        polynomials = chebyshev.chebvander(np.log(s / bottom) / half - 1, ORDER - 1)
        moments += np.array([np.ones(len(s)), s * w * w]) @ polynomials
    centre = np.full(ORDER, bottom * np.exp(half))
    whole = np.where(np.arange(ORDER) == 0, size, 0)
    return np.array([centre * np.exp(half * _PLACES), *(moments @ _TO_NODES), centre, whole])
