"""Families of independent parts, side by side in the columns."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from infogeo.families.counts import positive_count
from infogeo.families.exponential import ExponentialFamily, NamedFamily
from infogeo.families.frame import Frame
from infogeo.geometry.manifold import Path
from infogeo.numerics.newton import Root
from infogeo.numerics.special import safe_sqrt


class _Parts(NamedFamily):
    """A product of families. θ holds each part's parameters in turn, and a row each part's columns."""

    def _each(self, method: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
        """`method(part, *its arguments)` for each part, with the results joined along their first axis."""
        raise NotImplementedError

    def _by_parameter(self, array: Array) -> PyTree:
        raise NotImplementedError

    def _by_column(self, array: PyTree) -> PyTree:
        raise NotImplementedError

    def _total(self, method: Callable[..., Array], *arguments: PyTree) -> Array:
        return self._each(lambda *given: method(*given)[None], *arguments).sum(0)

    def _all(self, method: Callable[..., Array], *arguments: PyTree) -> Array:
        return self._each(lambda *given: method(*given)[None], *arguments).all(0)

    def _psi(self, theta: Array) -> Array:
        return self._total(lambda part, theta: part._psi(theta), self._by_parameter(theta))

    def _contains(self, p: Array) -> Array:
        return self._all(lambda part, p: part._contains(p), self._by_parameter(p))

    def _admits(self, theta: Array) -> Array:
        return self._all(lambda part, theta: part._admits(theta), self._by_parameter(theta))

    def _to_expectation(self, theta: Array) -> Array:
        return self._each(lambda part, theta: part._to_expectation(theta), self._by_parameter(theta))

    def _constrain(self, free: Array) -> Array:
        return self._each(lambda part, free: part._constrain(free), self._by_parameter(free))

    def _unconstrain(self, theta: Array) -> Array:
        return self._each(lambda part, theta: part._unconstrain(theta), self._by_parameter(theta))

    def _log_volume(self, p: Array) -> Array:
        return self._total(lambda part, p: part._log_volume(p), self._by_parameter(p))

    def _partwise(self, name: str, vectors: tuple[Array, ...], *options: Any) -> Array:
        """The method of that name, from vectors of parameters to one such vector, applied part by part."""
        return self._each(lambda part, *own: getattr(part, name)(*own, *options), *map(self._by_parameter, vectors))

    def _metric_product(self, p: Array, v: Array) -> Array:
        return self._partwise("_metric_product", (p, v))

    def _metric_solve(self, p: Array, v: Array) -> Array:
        return self._partwise("_metric_solve", (p, v))

    def _log(self, p: Array, q: Array, delta: Any) -> Array:
        return self._partwise("_log", (p, q), delta)

    def _exp(self, p: Array, v: Array, delta: Any) -> Array:
        return self._partwise("_exp", (p, v), delta)

    def _transport(self, p: Array, q: Array, v: Array, delta: Any, along: Any) -> Array:
        return self._partwise("_transport", (p, q, v), delta, along)

    def _path(self, p: Array, q: Array, delta: Any) -> Path:
        ends = self._by_parameter(p), self._by_parameter(q)
        return lambda t: self._each(lambda part, p, q: part._path(p, q, delta)(t), *ends)

    def _distance(self, p: Array, q: Array) -> Array:
        ends = self._by_parameter(p), self._by_parameter(q)
        return safe_sqrt(self._total(lambda part, p, q: part._squared_distance(p, q), *ends))

    def _entropy(self, theta: Array) -> Array:
        return self._total(lambda part, theta: part._entropy(theta), self._by_parameter(theta))

    def _legendre(self, eta: Array, start: Array) -> Root:
        def solve(part: ExponentialFamily, eta: Array, start: Array) -> tuple[Array, Array]:
            root = part._legendre(eta, start)
            return root.value, root.status[None]

        theta, statuses = self._each(solve, self._by_parameter(eta), self._by_parameter(start))
        return Root(theta, statuses.max())

    def _statistic(self, x: Array) -> Array:
        return self._statistics(x[:, None])[:, 0]

    def _log_base(self, x: Array) -> Array:
        return self._log_bases(x[:, None])[0]

    def _supports(self, x: Array) -> Array:
        return self._all(lambda part, x: part._supports(x.reshape(part.event_shape)), self._by_column(x))

    def _score(self, name: str, theta: Array, x: Array) -> Array:
        return self._total(
            lambda part, theta, x: getattr(part, name)(theta, x.reshape(part.event_shape)),
            self._by_parameter(theta),
            self._by_column(x),
        )

    def _log_density(self, theta: Array, x: Array) -> Array:
        return self._score("_log_density", theta, x)

    def _log_marginal(self, theta: Array, x: Array) -> Array:
        return self._score("_log_marginal", theta, x)

    def _statistics(self, z: Array, gaps: bool = False) -> Array:
        return self._each(lambda part, z: part._statistics(z, gaps), self._by_column(z))

    def _log_bases(self, z: Array, gaps: bool = False) -> Array:
        return self._total(lambda part, z: part._log_bases(z, gaps), self._by_column(z))

    def _supported(self, z: Array) -> Array:
        return self._each(lambda part, z: part._supported(z), self._by_column(z))

    def _landmarks(self, z: Array, gaps: bool = False) -> Array:
        return self._each(lambda part, z: part._landmarks(z, gaps), self._by_column(z))

    def _log_missing(self, theta: Array, z: Array) -> Array:
        arguments = self._by_parameter(theta), self._by_column(z)
        return self._total(lambda part, theta, z: part._log_missing(theta, z), *arguments)

    def _scale(self, spread: Array) -> Array:
        return self._each(lambda part, spread: part._scale(spread), self._by_column(spread))

    def _location(self, eta: Array) -> Array:
        return self._each(lambda part, eta: part._location(eta), self._by_parameter(eta))

    def _move_expectation(self, eta: Array, frame: Frame) -> Array:
        arguments = self._by_parameter(eta), self._by_column(frame)
        return self._each(lambda part, eta, frame: part._move_expectation(eta, frame), *arguments)


def _draw(part: ExponentialFamily, key: Array, theta: Array) -> Array:
    return part._sample(key, theta).astype(theta.dtype).reshape(-1)


def _require_family(family: Any) -> ExponentialFamily:
    if not isinstance(family, ExponentialFamily):
        raise TypeError(f"Expected a family, such as ig.families.Poisson(), but got {family!r}.")
    return family


class Independent(_Parts):
    """`columns` independent copies of a family, each with its own parameters.

    The parameters keep the family's names, with a leading axis over the copies.
    """

    family: ExponentialFamily
    copies: int = eqx.field(static=True)

    def __init__(self, family: ExponentialFamily, columns: int):
        self.family, self.copies = _require_family(family), positive_count(columns, "columns")

    @property
    def example(self) -> Any:
        example = self.family.example
        return (jnp if isinstance(example, jax.Array) else np).tile(example, self.copies)

    @property
    def dim(self) -> int:
        return self.copies * self.family.dim

    @property
    def event_shape(self) -> tuple[int, ...]:
        return (self.copies * self.family.columns,)

    @property
    def _movable(self) -> np.ndarray:
        return np.tile(self.family._movable, self.copies)

    def _each(self, method: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
        results = jax.vmap(lambda *given: method(self.family, *given))(*arguments)
        return jax.tree.map(lambda result: result.reshape(-1, *result.shape[2:]), results)

    def _by_parameter(self, array: Array) -> PyTree:
        return self._by_column(array)

    def _by_column(self, array: PyTree) -> PyTree:
        return jax.tree.map(lambda leaf: leaf.reshape(self.copies, -1, *leaf.shape[1:]), array)

    def _log_missing(self, theta: Array, z: Array) -> Array:
        if self.family.columns > 1:
            return super()._log_missing(theta, z)
        # As one product, which a mixture batches into a matrix product.
        return jax.vmap(self.family._psi)(self._by_parameter(theta)) @ jnp.isnan(z).astype(z.dtype)

    def _sample(self, key: Array, theta: Array) -> Array:
        return self._each(_draw, jax.random.split(key, self.copies), self._by_parameter(theta))

    def _params(self, theta: Array) -> dict[str, Array]:
        return jax.vmap(self.family._params)(self._by_parameter(theta))

    def _natural(self, **params: Array) -> Array:
        return jax.vmap(self.family._natural)(**params).reshape(-1)

    def _move_params(self, params: dict[str, Array], frame: Frame) -> dict[str, Array]:
        return jax.vmap(self.family._move_params)(params, self._by_column(frame))

    def _why_outside(self, p: np.ndarray) -> str:
        copies = p.reshape(self.copies, -1)
        return self.family._why_outside(copies[np.argmin(self.family.contains(copies))])

    def _support_of(self, column: int) -> str:
        return self.family._support_of(column % self.family.columns)


class Product(_Parts):
    """Independent families, which take the columns in order.

    A parameter is named by its family's name for it and the family's position: `mean_0`, `rate_1`.
    """

    families: tuple[ExponentialFamily, ...]

    def __init__(self, *families: ExponentialFamily):
        if not families:
            raise ValueError("A Product needs at least one family.")
        self.families = tuple(map(_require_family, families))

    @property
    def example(self) -> Any:
        examples = [family.example for family in self.families]
        return (jnp if any(isinstance(e, jax.Array) for e in examples) else np).concatenate(examples)

    @property
    def dim(self) -> int:
        return sum(family.dim for family in self.families)

    @property
    def event_shape(self) -> tuple[int, ...]:
        return (sum(family.columns for family in self.families),)

    @property
    def _movable(self) -> np.ndarray:
        return np.concatenate([family._movable for family in self.families])

    def _each(self, method: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
        results = [method(*given) for given in zip(self.families, *arguments, strict=True)]
        return jax.tree.map(lambda *pieces: jnp.concatenate(pieces), *results)

    @staticmethod
    def _split(tree: PyTree, sizes: list[int]) -> list[PyTree]:
        ends = np.cumsum(sizes).tolist()
        cuts = [slice(end - size, end) for size, end in zip(sizes, ends, strict=True)]
        return [jax.tree.map(lambda leaf, cut=cut: leaf[cut], tree) for cut in cuts]

    def _by_parameter(self, array: Any) -> PyTree:
        return self._split(array, [family.dim for family in self.families])

    def _by_column(self, array: PyTree) -> PyTree:
        return self._split(array, [family.columns for family in self.families])

    def _by_name(self, params: dict[str, Array]) -> list[dict[str, Array]]:
        parts: list[dict[str, Array]] = [{} for _ in self.families]
        for key, value in params.items():
            name, _, position = key.rpartition("_")
            parts[int(position)][name] = value
        return parts

    def _joined(self, method: Callable[..., dict[str, Array]], *arguments: PyTree) -> dict[str, Array]:
        parts = [method(*given) for given in zip(self.families, *arguments, strict=True)]
        return {f"{name}_{position}": part[name] for position, part in enumerate(parts) for name in part}

    def _sample(self, key: Array, theta: Array) -> Array:
        return self._each(_draw, list(jax.random.split(key, len(self.families))), self._by_parameter(theta))

    def _params(self, theta: Array) -> dict[str, Array]:
        return self._joined(lambda part, theta: part._params(theta), self._by_parameter(theta))

    def _natural(self, **params: Array) -> Array:
        return self._each(lambda part, named: part._natural(**named), self._by_name(params))

    def _move_params(self, params: dict[str, Array], frame: Frame) -> dict[str, Array]:
        arguments = self._by_name(params), self._by_column(frame)
        return self._joined(lambda part, named, frame: part._move_params(named, frame), *arguments)

    def _why_outside(self, p: np.ndarray) -> str:
        parts = list(zip(self.families, self._by_parameter(p), strict=True))
        outside = [(family, theta) for family, theta in parts if not family.contains(theta)]
        return "; ".join(dict.fromkeys(family._why_outside(theta) for family, theta in outside or parts))

    def _support_of(self, column: int) -> str:
        owners = [(family, own) for family in self.families for own in range(family.columns)]
        return owners[column][0]._support_of(owners[column][1])
