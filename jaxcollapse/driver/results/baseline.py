"""The risk of a model that learns nothing, which every fit is measured against."""

import warnings

import xarray as xr


def risk(result: xr.Dataset) -> xr.DataArray | None:
    """That of the constant predictor on data, or of the null predictor on a ``Problem``."""
    for name in "constant_risk", "null_risk":
        if name in result:
            return result[name]
    if "spectrum" in result and "w0" in result:
        return (result["spectrum"] * result["w0"] ** 2).sum("mode").rename("null_risk")
    return None


def compare(result: xr.Dataset) -> None:
    """Say so where even the best λ does worse on a data set than the constant predictor."""
    if "constant_risk" not in result:
        return
    if "risk_star" in result:
        hopeful = result["risk_star"]
    elif "risk_mean" in result:
        hopeful = (result["risk_mean"] - 2 * result["risk_stderr"].fillna(0)).min("lam")
    else:
        hopeful = result["theory"].min("lam")
    constant = float(result["constant_risk"].max())
    if beaten := int((hopeful > constant * (1 + 1e-6)).sum()):
        cells = "settings" if "sweep" in result.attrs else "pairs of n and T"
        guess = "the commonest class" if "classes" in result.attrs else "the mean"
        message = (
            f"at {beaten} of {hopeful.size} {cells}, the fit is "
            f"worse than always predicting {guess}, whose risk is {constant:.4g}"
        )
        warnings.warn(message, UserWarning, stacklevel=3)
