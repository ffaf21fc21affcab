"""The literal process as a plain loop over scikit-learn, for numbers and for classes."""

import numpy as np
from sklearn import clone
from sklearn.datasets import load_digits
from threadpoolctl import threadpool_limits

from jaxcollapse.datasets import from_arrays

_X, _digit = load_digits(return_X_y=True)
_X, _digit = _X[_digit < 3][:400], _digit[_digit < 3][:400]
_OPTIONS = {"scaling": "overall", "center": False}
_ROWS = np.random.default_rng(0).normal(_X, 6.0)  # harder, and without ties between distances
NUMBERS = from_arrays(_ROWS[:300], _digit[:300], _ROWS[300:], _digit[300:], **_OPTIONS)
CLASSES = from_arrays(
    _ROWS[:300], _digit[:300], _ROWS[300:], _digit[300:], task="classification", **_OPTIONS
)


def one_seed(rng, data, model, *, n, T0, sigma0, T, sigma, real=0.0, pooled=False, sampled=False):
    """The risk after n generations. ``real`` is the share of true labels in each generator."""
    count = len(data.classes)

    def label(rows, teacher, noise, real):
        labels, kept = data.y[rows], np.arange(len(rows)) < round(real * len(rows))
        if teacher is not None and sampled:
            taught = [
                rng.choice(teacher.classes_, p=p) for p in teacher.predict_proba(data.X[rows])
            ]
            labels = np.where(kept, labels, taught)
        elif teacher is not None:
            labels = np.where(kept, labels, teacher.predict(data.X[rows]))
        noise = np.where(kept, sigma, noise)
        if not count:
            return labels + noise * rng.normal(size=len(rows))
        others = [rng.choice(np.delete(np.arange(count), int(each))) for each in labels]
        return np.where(rng.random(len(rows)) < noise, others, labels)

    teacher, seen, answers = None, np.zeros(0, int), np.zeros(0)
    for _ in range(n):
        rows = rng.choice(len(data.y), T0, replace=False)
        labels = label(rows, teacher, sigma0, real)
        seen, answers = (np.r_[seen, rows], np.r_[answers, labels]) if pooled else (rows, labels)
        teacher = clone(model).fit(data.X[seen], answers)
    rows = rng.choice(len(data.y), T, replace=False)
    found = clone(model).fit(data.X[rows], label(rows, teacher, sigma, 0)).predict(data.X_test)
    return np.mean(found != data.y_test if count else (found - data.y_test) ** 2)


def loop(data, model, seeds, **settings):
    rng = np.random.default_rng(0)
    with threadpool_limits(1):
        return [one_seed(rng, data, model, **settings) for _ in range(seeds)]
