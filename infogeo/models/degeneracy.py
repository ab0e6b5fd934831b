"""Why a set of rows gives a family no maximum-likelihood fit."""

import numpy as np

from infogeo.families.exponential import ExponentialFamily
from infogeo.families.normal import FullNormal
from infogeo.models.rows import Block


def dependent_columns(x: np.ndarray) -> list[int]:
    """The columns in one linear relation among those of `x`, shape (columns, rows); empty if there is none."""
    lengths = np.linalg.norm(x, axis=1, keepdims=True)
    scaled = x / np.where(lengths > 0, lengths, 1)
    values, vectors = np.linalg.eigh(scaled @ scaled.T)
    return np.flatnonzero(np.abs(vectors[:, 0]) > 1e-4).tolist() if values[0] < 1e-11 else []


def varies_locally(sample: Block) -> bool:
    """Whether nearby rows differ in every direction, so that only distant clusters or outliers make it seem not."""
    x = np.asarray(sample.x, np.float64)
    x = x[:, (np.asarray(sample.weights) > 0) & ~np.isnan(x).any(0)]
    if x.shape[1] <= 2 * len(x):
        return False
    x, lag = x[:, np.argsort(x[0])], max(1, x.shape[1] // 20)
    steps = x[:, lag:] - x[:, :-lag]
    if not (units := np.median(np.abs(steps), 1, keepdims=True)).all():
        return False
    steps /= units
    steps /= np.maximum(np.abs(steps).max(0), 1)
    return np.linalg.eigvalsh(steps @ steps.T)[0] > 1e-4 * steps.shape[1]


def explain_degenerate(family: ExponentialFamily, sample: Block, names: list[str]) -> str | None:
    x = np.asarray(sample.x, np.float64)[:, np.asarray(sample.weights) > 0]
    columns, rows = x.shape
    remedy = "Drop it, or give a prior."
    for column in np.flatnonzero(np.isnan(x).all(1)):
        return f"{names[column]} has no values. Drop it."
    if rows == 1 and family._movable.any():
        return f"The data have one distinct row (1 sample), so {family.name} has no maximum-likelihood fit."
    if isinstance(family, FullNormal) and rows <= columns:
        return (
            f"{rows} distinct rows cannot fix a {columns}-dimensional covariance, so the maximum does not exist. "
            'Use covariance="diag", or give a prior.'
        )
    for column in np.flatnonzero((np.nanmin(x, 1) == np.nanmax(x, 1)) & family._movable):
        value = np.nanmin(x[column])
        return f"{names[column]} is constant ({value:g}), so the maximum does not exist. {remedy}"
    complete = x[:, ~np.isnan(x).any(0)]
    can_tell = isinstance(family, FullNormal) and complete.shape[1] > columns
    if can_tell and varies_locally(sample):
        column = np.ptp(complete, 1).argmax()
        return (
            f"Some rows are so far from the rest that rounding makes the covariance singular: {names[column]} runs "
            f"from {complete[column].min():g} to {complete[column].max():g}. Drop any outliers or fill values."
        )
    if can_tell and (related := dependent_columns(complete - complete.mean(1, keepdims=True))):
        listed = ", ".join(names[column] for column in related)
        return f"These columns are linearly dependent, so the covariance is singular: {listed}. Drop one of them."
    if 1 < rows <= columns:
        return f"{rows} distinct rows cannot fix the {family.dim} parameters of {family.name}. Give a prior."
    return None
