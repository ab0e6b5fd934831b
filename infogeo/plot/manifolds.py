"""Geodesics and priors on a manifold of one or two dimensions."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from matplotlib.axes import Axes

from infogeo.families.exponential import ExponentialFamily
from infogeo.families.naming import parameter_shapes
from infogeo.geometry.dually_flat import DuallyFlat
from infogeo.numerics.module import Module
from infogeo.numerics.precision import evaluate
from infogeo.plot.canvas import axes_or_current, levels_holding, outline

_GEODESICS = ((0.0, "e-geodesic", "--"), (0.5, "Fisher–Rao", "-"), (1.0, "m-geodesic", "-."))
_SUBSCRIPTS = "₁₂"


class _Chart(Module):
    """The coordinates of a figure."""

    manifold: Any
    kind: str = eqx.field(static=True)
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = eqx.field(static=True)

    def __init__(self, manifold: Any, kind: str | None):
        shapes = parameter_shapes(manifold) if isinstance(manifold, ExponentialFamily) else {}
        has_params = sum(np.prod(shape) for shape in shapes.values()) == manifold.dim and "theta" not in shapes
        kinds = ["params"] * bool(has_params) + ["natural"] + ["expectation"] * isinstance(manifold, DuallyFlat)
        if kind is not None and kind not in kinds:
            raise ValueError(f"coordinates must be one of {kinds} here, not {kind!r}.")
        default = "expectation" if "probability" in shapes and not has_params else kinds[0]
        self.manifold, self.kind, self.shapes = manifold, kind or default, tuple(shapes.items())

    @property
    def names(self) -> list[str]:
        if self.kind != "params":
            letter = "θ" if self.kind == "natural" else "η"
            return [letter] if self.manifold.dim == 1 else [letter + index for index in _SUBSCRIPTS]
        return [f"{name}{list(index) or ''}" for name, shape in self.shapes for index in np.ndindex(shape)]

    def forward(self, p: Array) -> Array:
        if self.kind != "params":
            return p if self.kind == "natural" else self.manifold._to_expectation(p)
        named = self.manifold._params(p)
        return jnp.concatenate([named[name].ravel() for name, _ in self.shapes])

    def backward(self, place: Array) -> Array:
        if self.kind == "expectation":
            root = self.manifold._legendre(place, jnp.asarray(self.manifold.example, place.dtype))
            return jnp.where(root.status == 0, root.value, jnp.nan)
        if self.kind == "natural":
            return place
        pieces = jnp.split(place, np.cumsum([np.prod(shape, dtype=int) for _, shape in self.shapes])[:-1])
        return self.manifold._natural(
            **{name: piece.reshape(shape) for (name, shape), piece in zip(self.shapes, pieces, strict=True)}
        )


def _pushed(chart: _Chart, points: Array) -> tuple[Array, Array]:
    return jax.vmap(chart.forward)(points), jax.vmap(jax.jacfwd(chart.forward))(points)


def _pulled(chart: _Chart, places: Array) -> tuple[Array, Array]:
    points = jax.vmap(chart.backward)(places)
    return points, jax.vmap(chart.manifold._contains)(points)


def _placed(chart: _Chart, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points in the figure, and the inverse of the metric there."""
    places, jacobians = evaluate(_pushed, chart, points)
    return places, jacobians @ np.linalg.inv(chart.manifold.metric(points)) @ jacobians.mT


def _as_point(manifold: Any, point: Any) -> np.ndarray:
    return np.asarray(manifold.natural(**point) if isinstance(point, dict) else point, np.float64)


def geodesics(
    family: Any, p: Any, q: Any, *, coordinates: str | None = None, ellipses: int = 7, ax: Axes | None = None
) -> Axes:
    """The e-, m- and Fisher–Rao geodesics between two points of a two-dimensional family or manifold.

    Args:
        p, q: θ, or dicts of named parameters.
        coordinates: "params" (the default where there are two), "natural" or "expectation".
        ellipses: How many circles of one Fisher radius to draw along the Fisher–Rao geodesic.
    """
    if family.dim != 2:
        raise ValueError(f"Geodesics are drawn on two dimensions, but this family has {family.dim}.")
    chart, p, q = _Chart(family, coordinates), _as_point(family, p), _as_point(family, q)
    paths = {delta: family.geodesic(p, q, np.linspace(0, 1, 121), delta) for delta, _, _ in _GEODESICS}
    ax = axes_or_current(ax)
    for index, (delta, name, style) in enumerate(_GEODESICS):
        ax.plot(*evaluate(_pushed, chart, paths[delta])[0].T, style, color=f"C{index}", label=name)
    places, spreads = _placed(chart, paths[0.5])
    steps = np.diff(places, axis=0)
    length = np.sqrt(np.einsum("ni,nij,nj->n", steps, np.linalg.inv(spreads[1:]), steps)).sum()
    for index in np.linspace(0, len(places) - 1, ellipses).round().astype(int):
        ring = outline(places[index], spreads[index], min(0.25, 0.3 * length / max(ellipses - 1, 1)))
        ax.fill(*ring, facecolor="0.93", edgecolor="0.6", lw=0.8, zorder=0)
    ax.plot(*places[[0, -1]].T, "o", color="black")
    ax.set(xlabel=chart.names[0], ylabel=chart.names[1])
    ax.legend(frameon=False)
    return ax


def _grid(chart: _Chart, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The middles of even cells, shape (..., dim), their θ, and which are in the domain."""
    count = 400 if len(limits) == 1 else 120
    lines = [low + (high - low) * (np.arange(count) + 0.5) / count for low, high in limits]
    places = np.stack(np.meshgrid(*lines), -1)
    points, inside = evaluate(_pulled, chart, places.reshape(-1, len(limits)))
    if not inside.any():
        raise ValueError(f"No point within the limits {limits.tolist()} is in the family's domain.")
    return places, points, inside


def _default_limits(chart: _Chart, prior: Any, centres: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """A few of the prior's widths around its references, cut to the domain."""
    reach = 4 * np.sqrt(np.diagonal(spreads, axis1=1, axis2=2) / max(float(prior.strength), 1))
    places, _, inside = _grid(chart, np.stack([(centres - reach).min(0), (centres + reach).max(0)], 1))
    kept = places.reshape(len(inside), -1)[inside]
    return np.stack([kept.min(0), kept.max(0)], 1)


def prior(
    prior: Any,
    limits: Any = None,
    *,
    coordinates: str | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A prior's density in the figure's coordinates, normalised within it: a curve on a one-dimensional family,
    and on a two-dimensional one the regions that hold 10%, 30%, … 90% of the mass.

    Args:
        limits: (low, high) for each coordinate. By default a range around the reference.
        coordinates: As for `geodesics`.
    """
    family = prior.family
    if family.dim > 2:
        raise ValueError(f"A prior is drawn on one or two dimensions, but this one has {family.dim}.")
    chart = _Chart(family, coordinates)
    has_points = prior._points is not None
    references = np.asarray(prior._points if has_points else family.example, np.float64).reshape(-1, family.dim)
    centres, spreads = _placed(chart, references)
    limits = _default_limits(chart, prior, centres, spreads) if limits is None else limits
    limits = np.reshape(limits, (family.dim, 2)).astype(np.float64)
    places, points, inside = _grid(chart, limits)
    points = np.where(inside[:, None], points, references[0])
    logs = prior.log_density(points) - np.linalg.slogdet(evaluate(_pushed, chart, points)[1])[1]
    density = np.where(inside, np.exp(logs - logs[inside].max()), np.nan)
    density = (density / np.nansum(density) * density.size / np.prod(np.diff(limits))).reshape(places.shape[:-1])

    ax = axes_or_current(ax)
    if family.dim == 1:
        ax.plot(places[:, 0], density, label=label)
        ax.set(xlabel=chart.names[0], ylabel="density")
    else:
        levels = np.append(levels_holding(density, (0.1, 0.3, 0.5, 0.7, 0.9)), np.nanmax(density) * 1.001)
        shades = [(0.12, 0.47, 0.71, alpha) for alpha in np.linspace(0.15, 0.9, len(levels) - 1)]
        ax.contourf(places[..., 0], places[..., 1], density, levels, colors=shades)
        if has_points and float(prior.strength) > 0:
            ax.plot(*centres.T, "+", color="black", markersize=10, label=label)
        ax.set(xlabel=chart.names[0], ylabel=chart.names[1], xlim=limits[0], ylim=limits[1])
    if label:
        ax.legend(frameon=False)
    return ax
