"""The law of each whitened feature. All have mean 0 and variance 1, and are independent."""

from dataclasses import dataclass
from typing import Any

from . import checks


@dataclass(frozen=True)
class Gaussian:
    """Standard normal features: the paper's."""

    has_fourth_moment = True


@dataclass(frozen=True)
class Rademacher:
    """Features that are +1 or -1 with equal probability."""

    has_fourth_moment = True


@dataclass(frozen=True)
class StudentT:
    """Student t features with ``df`` > 2 degrees of freedom, scaled to variance 1."""

    df: float = 5.0

    def __post_init__(self) -> None:
        if not checks.finite("df", self.df, (0,)) > 2:
            raise ValueError(f"df must be above 2, for a finite variance, but got {self.df}")

    @property
    def has_fourth_moment(self) -> bool:
        """Without one, the features do not behave as Gaussian ones, and there is no theory."""
        return self.df > 4


Features = Gaussian | Rademacher | StudentT


def as_features(features: Any) -> Features:
    """Accept one of the classes above, or its name: ``"student-t:8"`` has 8 degrees of freedom."""
    if isinstance(features, Features):
        return features
    match str(features).lower().replace("_", "-").split(":"):
        case ["gaussian"]:
            return Gaussian()
        case ["rademacher"]:
            return Rademacher()
        case ["student-t"]:
            return StudentT()
        case ["student-t", df] if df.replace(".", "", 1).isdecimal():
            return StudentT(float(df))
    raise ValueError(
        f"features must be 'gaussian', 'rademacher' or 'student-t[:DF]', not {features!r}"
    )


def name_of(features: Features) -> str:
    """The name that ``as_features`` reads back."""
    if isinstance(features, StudentT):
        return f"student-t:{float(features.df)!r}"
    return type(features).__name__.lower()
