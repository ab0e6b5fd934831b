"""A set of references, split into one reference and what sets the set apart from it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families.exponential import ExponentialFamily
from infogeo.families.mixture_family import MixtureFamily
from infogeo.geometry.dually_flat import DuallyFlat
from infogeo.geometry.manifold import is_exactly
from infogeo.geometry.measures import as_cells, divergence_terms, log_of_mass, log_power_mean
from infogeo.geometry.pointwise import has_nan
from infogeo.geometry.submanifolds import EFlat, MFlat
from infogeo.geometry.trust_region import minimize
from infogeo.numerics.module import Module
from infogeo.numerics.precision import as_array, evaluate
from infogeo.priors.references import Densities, References, home_of

_DRAWS, _CHUNK = 2**18, 2**22  # nodes where no support is given, and numbers held at once
_MOST_STARTS = 32


class ReferenceSummary(Module):
    """The split of a set's mean divergence: at the projection, D = 1/accuracy + dispersion."""

    source: Any
    projection: Any
    """The point with the least mean divergence, which is the barycentre's projection on the manifold."""
    accuracy: Any
    """One over the divergence from the projection to the barycentre."""
    dispersion: Any
    """The mean divergence from the barycentre to the references."""
    error: Any
    """The standard error of `dispersion` and of 1/accuracy where draws stood in for a support, and else 0."""

    @property
    def equivalent(self) -> Any:
        """The prior around the projection alone that equals the set's, up to a constant factor."""
        source = self.source
        if not _splits(source):
            raise ValueError(
                "No single reference is equivalent to this set: that needs a manifold that is flat for delta, such "
                "as an exponential family at delta = 0, or at delta = 1 with references inside it."
            )
        strength = evaluate(_equivalent_strength, source, self.projection)
        return type(source)(source.family, self.projection, strength, source.delta, source.alpha)

    def log_barycentre(self, x: Any = None) -> Any:
        """log (Σ weightᵢ · pᵢ^(1−δ))^(1/(1−δ)), unnormalised: at rows x, or at the references' own nodes."""
        prior = self.source
        own_nodes = isinstance(prior.reference, Densities) or isinstance(_home(prior), MixtureFamily)
        if own_nodes != (x is None) or not (own_nodes or isinstance(_home(prior), ExponentialFamily)):
            raise ValueError("Give x for references in an exponential family, and none for those given on nodes.")
        return evaluate(_log_barycentre, prior, None if x is None else _as_nodes(prior, x))


def _home(prior: Any) -> Any:
    return prior.family if prior._points is None else home_of(prior.family, prior._points)


def _as_nodes(prior: Any, x: Any) -> Any:
    return as_array(x, "x").reshape(-1, *_home(prior).event_shape)


def _splits(prior: Any) -> bool:
    family, delta = prior.family, prior.delta
    if isinstance(prior.reference, Densities):
        return is_exactly(delta, 0)
    if _home(prior) is not family:
        flat = (isinstance(family, EFlat) and is_exactly(delta, 0)) or (
            isinstance(family, MFlat) and is_exactly(delta, 1)
        )
        return flat and _home(prior) is family.ambient
    return isinstance(family, DuallyFlat) and is_exactly(delta, 0, 1)


def _equivalent_strength(prior: Any, projection: Array) -> Array:
    return prior._around(projection)[0].strength


def _projection(prior: Any) -> Array:
    family, references = prior.family, prior.reference
    if isinstance(references, Densities):
        starts = family._to_natural(references._mean_statistic(family))[None]
        return starts[0] if _splits(prior) else minimize(family, prior._divergence, starts)
    if _home(prior) is not family:
        return minimize(family, prior._divergence, prior._anchor()[None])
    if isinstance(family, DuallyFlat):
        return family._centroid(references.points, references.shares, 1 - prior.delta)
    return minimize(family, prior._divergence, references.points[:: -(-len(references.points) // _MOST_STARTS)])


def _log_densities(family: Any, points: Array, nodes: Any) -> Array:
    """Shape (points, nodes)."""
    if isinstance(family, MixtureFamily):
        return log_of_mass(family._density(points))

    def one(theta: Array, x: Array) -> Array:
        return jnp.where(family._supports(x), family._log_density(theta, x), -jnp.inf)

    return jax.vmap(jax.vmap(one, (None, 0)), (0, None))(points, nodes)


def _reference_logs(prior: Any, nodes: Array | None) -> Array:
    outside = isinstance(prior.reference, Densities)
    return prior.reference.log_densities if outside else _log_densities(_home(prior), prior._points, nodes)


def _log_barycentre(prior: Any, nodes: Array | None) -> Array:
    return log_power_mean(_reference_logs(prior, nodes), prior.reference.shares, jnp.asarray(1 - prior.delta))


def _terms(prior: Any, point: Array, nodes: Array | None) -> Array:
    """At each node: its parts of 1/accuracy and of the dispersion, and the density that `_drawn` draws from."""
    own, logs = _log_densities(_home(prior), point[None], nodes)[0], _reference_logs(prior, nodes)
    centre, shares, delta = (
        _log_barycentre(prior, nodes),
        prior.reference.shares,
        jnp.asarray(prior.delta, own.dtype),
    )
    blend = (jnp.exp(own) + shares @ jnp.exp(logs)) / 2
    return jnp.stack([divergence_terms(own, centre, delta), shares @ divergence_terms(centre, logs, delta), blend])


def _drawn(prior: Any, point: Array, key: Array) -> Array:
    """Each draw's estimates of 1/accuracy and of the dispersion, with draws from the references and the point."""
    family, points = _home(prior), jnp.vstack([prior._points, point])
    chunks = int(2 ** np.ceil(np.log2(max(1, min(_DRAWS, len(points) * _DRAWS / _CHUNK)))))

    def draw(key: Array) -> Array:
        keys = jax.random.split(key)
        theta = jax.random.choice(keys[0], points, p=jnp.append(prior.reference.shares, 1) / 2)
        return family._sample(keys[1], theta).astype(theta.dtype)

    def estimates(keys: Array) -> Array:
        terms = _terms(prior, point, jax.lax.stop_gradient(jax.vmap(draw)(keys)))
        return (terms[:2] / jax.lax.stop_gradient(terms[2])).T

    return jax.lax.map(estimates, jax.random.split(key, (chunks, _DRAWS // chunks))).reshape(-1, 2)


def _summarise(prior: Any, nodes: Array | None, measure: Array | None, key: Array | None) -> tuple[Array, ...]:
    projection, home = _projection(prior), _home(prior)
    offset, point, manifold = prior._divergence(projection), projection, prior.family
    while manifold is not home:
        point, manifold = manifold._embed(point), manifold.ambient
    if isinstance(prior.reference, Densities):
        nodes, measure = prior.reference.support, prior.reference.measure
    measure, error = home.cells if isinstance(home, MixtureFamily) else measure, 0 * offset
    if measure is not None:
        gap, dispersion, mass = _terms(prior, point, nodes) @ measure
        gap *= jnp.where(jnp.abs(mass - 1) < 1e-5, 1, jnp.nan)
    elif isinstance(home, ExponentialFamily):
        estimates = _drawn(prior, point, jax.random.key(0) if key is None else key)
        gap, dispersion = estimates.mean(0)
        share = gap / jnp.maximum(gap + dispersion, jnp.finfo(gap.dtype).tiny)
        error = jnp.std(estimates[:, 0] - share * estimates.sum(1)) / _DRAWS**0.5
    else:  # with no space of measures around it, the barycentre is the centroid in the references' own manifold
        around = prior._with(family=home)
        dispersion = offset if home is prior.family else around._divergence(_projection(around))
        gap = offset - dispersion
    # Their sum is known exactly.
    scale = offset / jnp.where(gap + dispersion == 0, 1, gap + dispersion)
    return projection, 1 / (scale * gap), scale * dispersion, error


def summarise(prior: Any, support: Any, measure: Any, key: Array | None) -> ReferenceSummary:
    if not isinstance(prior.reference, References | Densities):
        raise ValueError("Only a prior around ig.References has a set to summarise.")
    nodes = None if support is None else _as_nodes(prior, support)
    found = evaluate(_summarise, prior, nodes, None if nodes is None else as_cells(measure, len(nodes)), key)
    if has_nan(found):
        raise ValueError(
            "The references could not be summarised: their mean divergence has no minimum inside the domain, or "
            "the support does not hold all the mass of the references and of their projection."
        )
    return ReferenceSummary(prior, *found)
