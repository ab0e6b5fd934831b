"""Student's t as a scale mixture of normals: x | w is normal with covariance Σ/w, and w is Gamma(ν/2, ν/2)."""

from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from infogeo.families.counts import positive_count
from infogeo.families.frame import Frame
from infogeo.families.normal import FullNormal, Gaussian, Normal
from infogeo.geometry.pointwise import poison
from infogeo.models.degeneracy import varies_locally
from infogeo.models.family import FamilyModel
from infogeo.models.model import Layout, Model, Step, Summary
from infogeo.models.placed import Placed
from infogeo.models.rows import Block, Rows, sorted_draws
from infogeo.numerics.precision import as_leaf, is_traced
from infogeo.numerics.special import log1p_ratio, polygamma, stirling_error
from infogeo.numerics.status import Status

_FIRST_TAIL = 1 / 4
_LIGHTEST, _HEAVIEST = 1e-6, 20.0  # the range of an estimated 1/ν


class StudentParams(NamedTuple):
    core: Placed
    """The normal distribution at w = 1."""
    tail: Array
    """1/ν, in which the likelihood is smooth up to the normal limit, 0."""


class _Sums(NamedTuple):
    statistics: Array
    """Σ weight · E[w·T]."""
    precision: Array
    """Σ weight · E[w]."""
    slope: Array
    """Of the log-likelihood in the tail."""


def _log_kernel(tail: Array, squares: Array, cells: Any) -> Array:
    """The log-density at this squared Mahalanobis distance, less the normal's at the centre."""
    half, growth = 1 / (2 * tail), cells * tail
    gammas = cells * (log1p_ratio(growth) - 1) / 2 + (cells - 1) * jnp.log1p(growth) / 2
    gammas += stirling_error(half + cells / 2) - stirling_error(half)
    return gammas - (1 + growth) * squares * log1p_ratio(tail * squares) / 2


def _tail_information(tail: Array, size: int) -> Array:
    """One observation's Fisher information on 1/ν. It levels off at large ν, where the formula cancels."""
    nu = jnp.minimum(1 / tail, 30.0 * size)
    trigammas = (polygamma(1, nu / 2) - polygamma(1, (nu + size) / 2)) / 4
    return nu**4 * (trigammas - size * (nu + size + 4) / (2 * nu * (nu + size) * (nu + size + 2)))


def _quantiles(block: Block, shares: list[float]) -> Array:
    """Shape (shares, columns), skipping missing cells."""
    draws = sorted_draws(block.x, block.weights)
    places = jnp.asarray(shares, draws.dtype) * (jnp.sum(~jnp.isnan(draws), 1, keepdims=True) - 1)
    return jnp.take_along_axis(draws, jnp.round(places).astype(jnp.int32), 1).T


class StudentT(Model):
    """Student's t distribution, alone or as a mixture's component.

    Its parameters are `mean` (the centre, which is the mean if ν > 1), `degrees` (ν), and `scale` (σ) for one
    column or the matrix `scatter` (Σ) for `d` of them. An estimated ν stays between 0.05 and 10⁶; data with tails
    no heavier than a normal's end at 10⁶, converged on the boundary. A prior is a `Prior` on the normal family.

    Args:
        d: The number of columns, or None for data that are single numbers.
        degrees: The degrees of freedom ν, or None to estimate them.
    """

    family: Gaussian
    degrees: Any
    gaps: int = eqx.field(static=True)

    converged_on_boundary: ClassVar[bool] = True

    def __init__(self, d: int | None = None, degrees: Any = None, *, gaps: int = 0):
        self.family = Normal() if d is None else FullNormal(positive_count(d, "d"))
        self.degrees, self.gaps = None if degrees is None else as_leaf(degrees), gaps
        known = degrees is not None and not is_traced(self.degrees)
        if degrees is not None and (self.degrees.ndim or (known and not 0 < self.degrees < jnp.inf)):
            raise ValueError(f"degrees must be one positive, finite number, or None to estimate it, not {degrees}.")

    @property
    def _normal(self) -> FamilyModel:
        return FamilyModel(self.family, self.gaps)

    def _with_tail(self, core: Placed, tail: Any) -> StudentParams:
        tail = jnp.clip(tail, _LIGHTEST, _HEAVIEST) if self.degrees is None else 1 / self.degrees
        return StudentParams(core, jnp.asarray(tail, core.theta.dtype))

    # The data

    def adapted(self, layout: Layout) -> Model:
        super().adapted(layout)
        size = self.family.size
        if (layout.shape or (1,)) != (size,):
            raise ValueError(f"This StudentT has {size} column(s), but a row has shape {layout.shape}. Set its d.")
        self._normal.adapted(layout)
        return StudentT(size if self.family.event_shape else None, self.degrees, gaps=layout.gaps)

    def readable(self, block: Block) -> Array:
        return ~jnp.isinf(block.x)

    def width(self, layout: Layout) -> int:
        return self._normal.width(layout) + 4

    def explain_failure(self, sample: Block, names: list[str]) -> str | None:
        # Distant rows, which a normal would blame, do these tails no harm.
        return None if varies_locally(sample) else self._normal.explain_failure(sample, names)

    # The two steps

    def _at_centre(self, core: Placed, block: Block) -> Block:
        """The block with the centre's values in its observed cells."""
        centre = core.params(self.family)["mean"].reshape(-1, 1)
        return block._replace(x=jnp.where(jnp.isnan(block.x), jnp.nan, centre))

    def _distances(self, core: Placed, block: Block) -> tuple[Array, Array, Any]:
        """On each row's observed cells: the normal's peak log-density, the squared distance, and their number."""
        if self.gaps:
            peak = self._normal.log_prob(core, self._at_centre(core, block))
            squares = jnp.maximum(2 * (peak - self._normal.log_prob(core, block)), 0)
            return peak, squares, jnp.sum(~jnp.isnan(block.x), 0, dtype=peak.dtype)
        centre, precision = self.family._location(core.eta), self.family._precision(core.theta)
        offsets = core.frame.measure(block.x) - centre[:, None]
        squares = jnp.sum(offsets * (precision.reshape(len(centre), -1) @ offsets), 0)
        return core.theta[: len(centre)] @ centre / 2 - core.log_normalizer, squares, self.family.size

    def log_prob(self, params: StudentParams, block: Block) -> Array:
        peak, squares, cells = self._distances(params.core, block)
        return peak + _log_kernel(params.tail, squares, cells)

    def posterior(self, params: StudentParams, block: Block) -> Array:
        """E[w] of each row: its weight in the fit, which is small for an outlier."""
        _, squares, cells = self._distances(params.core, block)
        return (1 + cells * params.tail) / (1 + squares * params.tail)

    def statistics(self, params: StudentParams, block: Block) -> _Sums:
        core, weights = params.core, block.weights * self.posterior(params, block)
        sums, slope = self._normal.statistics(core, block._replace(weights=weights)), 0 * params.tail
        if self.gaps:
            # The conditional covariance of the missing cells counts once, not w times.
            rest = self._at_centre(core, block._replace(weights=block.weights - weights))
            sums += self._normal.statistics(core, rest)
            sums -= rest.weights.sum() * self.family._statistic(self.family._location(core.eta))
        if self.degrees is None:
            slope = jax.jacfwd(lambda tail: self.log_prob(StudentParams(core, tail), block) @ block.weights)(
                params.tail
            )
        return _Sums(sums, weights.sum(), slope)

    def update(self, params: StudentParams, summary: Summary, prior: Any) -> Step:
        family, count, (core, tail), sums = self.family, summary.weight, params, summary.statistics

        def filled(centre: Array) -> Array:
            # The centre divides by Σ w, and Σ by the count. Rows at the centre make up the difference.
            return sums.statistics + (count - sums.precision) * family._statistic(centre)

        mass, first = sums.precision, sums.statistics
        if prior is not None:
            added, pulled = prior.pseudo(family, core, count, filled(family._location(core.eta)))
            mass, first = mass + added, first + pulled
        centre = family._location(first) / jnp.where(mass > 0, mass, 1)
        core, status = self._normal.update(core, summary._replace(statistics=filled(centre)), prior)
        # The frame follows the centre, so rounding never stops a collapse onto tied rows.
        collapsed = jnp.abs(core.theta).max() > jnp.finfo(tail.dtype).eps ** -4
        status = jnp.where(collapsed, Status.UNBOUNDED, status)
        if self.degrees is None:
            # Fisher scoring on the likelihood itself: EM's own step for ν crawls when ν is large.
            step = sums.slope / jnp.where(count > 0, count, 1) / _tail_information(tail, family.size)
            tail += jnp.clip(step, -0.75 * tail - 0.01, tail + 0.1)
            at_limit = (tail <= _LIGHTEST) | (tail >= _HEAVIEST)
            status = jnp.where(at_limit & (status == Status.CONVERGED), Status.BOUNDARY, status)
        return Step(self._with_tail(core, tail), status)

    # Starts, which outliers must not decide

    def initial(self, sample: Rows, key: Array, attempt: Array) -> StudentParams:
        plain = self._normal.template(sample, key)
        low, median, high = _quantiles(jax.lax.stop_gradient(sample.flat()), [0.25, 0.5, 0.75])
        scale = jnp.where(
            high > low, jnp.ldexp(jnp.ones_like(low), jnp.frexp(high - low)[1] - 1), plain.frame.scale
        )
        frame = Frame(jnp.where(jnp.isnan(median), plain.frame.shift, median), scale)
        return self._with_tail(plain._replace(frame=frame), _FIRST_TAIL)

    def landmarks(self, params: StudentParams, block: Block) -> Array:
        low, high = _quantiles(block, [0.03, 0.97])[..., None]
        margin = jnp.where(high > low, (high - low) / 2, jnp.inf)
        return params.core.frame.measure(jnp.clip(block.x, low - margin, high + margin))

    def near(self, params: StudentParams, row: Block) -> StudentParams:
        return self._with_tail(self._normal.near(params.core, row), _FIRST_TAIL)

    # Priors are the normal family's, on the centre and Σ

    def bind(self, prior: Any, like: StudentParams) -> Any:
        return self._normal.bind(prior, like.core)

    def component_prior(self, params: StudentParams, sample: Rows, strength: Array, unit: Array) -> Any:
        return self._normal.component_prior(params.core, sample, strength, unit)

    def penalty(self, params: StudentParams, summary: Summary, prior: Any) -> Array:
        return self._normal.penalty(params.core, summary._replace(statistics=summary.statistics.statistics), prior)

    # The chart: the normal's, and the tail if it is free

    def difference(self, base: StudentParams, params: StudentParams) -> tuple[Array, Array | None]:
        tail = params.tail - base.tail if self.degrees is None else None
        return self._normal.difference(base.core, params.core), tail

    def displace(self, base: StudentParams, tangent: tuple[Array, Any]) -> StudentParams:
        core = self._normal.displace(base.core, tangent[0])
        return self._with_tail(core, base.tail + tangent[1] if self.degrees is None else None)

    def lower(self, base: StudentParams, tangent: tuple[Array, Any]) -> tuple[Array, Array | None]:
        tail = _tail_information(base.tail, self.family.size) * tangent[1] if self.degrees is None else None
        return self._normal.lower(base.core, tangent[0]), tail

    def rounding(self, params: StudentParams) -> Array:
        return self._normal.rounding(params.core)

    # Results

    def named(self, params: StudentParams) -> dict[str, Array]:
        normal = self._normal.named(params.core)
        width = (
            {"scatter": normal["covariance"]} if self.family.event_shape else {"scale": normal["variance"] ** 0.5}
        )
        return {"mean": normal["mean"], **width, "degrees": 1 / params.tail}

    def placed(self, named: dict[str, Array], like: StudentParams) -> StudentParams:
        spread = named["scatter"] if self.family.event_shape else named["scale"] * jnp.abs(named["scale"])
        core = self._normal.placed({"mean": named["mean"], self.family.spread_name: spread}, like.core)
        return poison(self._with_tail(core, 1 / named["degrees"]), named["degrees"] > 0)

    def describe(self, status: Status, params: StudentParams) -> str | None:
        if status != Status.UNBOUNDED:
            return None
        return (
            "The maximum does not exist: too many rows are tied, or lie in one plane, for these degrees of "
            "freedom, so the scale shrinks to 0. Give a prior, or a larger `degrees`."
        )

    def expected_cells(self, params: StudentParams, block: Block) -> Array:
        return self._normal.expected_cells(params.core, block)

    def draw(self, key: Array, params: StudentParams) -> Array:
        mixing, key = jax.random.split(key)
        half, frame = 1 / (2 * params.tail), params.core.frame
        stretch = jnp.exp((jnp.log(half) - jax.random.loggamma(mixing, half, dtype=half.dtype)) / 2)
        centre = self.family._location(params.core.eta)
        z = centre + stretch * (self.family._sample(key, params.core.theta).reshape(-1) - centre)
        return (frame.shift + frame.scale * z).reshape(self.family.event_shape)
