"""`SourceSeparation`: the model that the loop fits."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from infogeo.families.counts import positive_count
from infogeo.models.model import Layout, Model, Size, Step, Summary
from infogeo.models.rows import Block, Rows
from infogeo.models.separation import start
from infogeo.models.separation.blurred import Blurred, blurred
from infogeo.models.separation.e_steps import METHODS, Belief, Tables, joint_labels
from infogeo.models.separation.noise import FORMS, apply
from infogeo.models.separation.point import Densities, Point, Structure, conventional, padded
from infogeo.models.separation.priors import Guard
from infogeo.models.separation.scoring import Stiffness, natural_step
from infogeo.models.separation.spectrum import SecondMoments, Spectrum, explain_rank
from infogeo.models.separation.subspace import Subspace
from infogeo.numerics.fixed_point import is_failure
from infogeo.numerics.precision import evaluate
from infogeo.numerics.status import Status

MOST_LABELS = 2**15
_CHEAP_LABELS = 256
_NEEDED_LABELS = 2500  # with more sources than sensors the exact step gains far more, so it is kept for longer


class State(NamedTuple):
    point: Point
    slope: Point
    """The objective's gradient, per row, where the step to `point` began."""
    rows: Array
    """How many observations that step saw."""


class SourceSeparation(Model):
    """x = mixing · s + mean + noise, where the sources s are independent and each is a mixture of Gaussians.

    Fitted sources have mean 0 and variance 1. They are in order of falling power in the sensors, among those with
    the same number of components, and the largest entry of each column of the mixing is positive.

    Args:
        sources: How many there are: fewer than the sensors, as many, or more.
        components: The Gaussians in each source's density: one number, or one for each source.
        noise: "isotropic", "diagonal" or "full". Only a `Prior` can identify the last.
        method: The e-step. "exact" sums over every joint label, and "factorised" has a polynomial cost.
            "auto" picks by the number of joint labels, and `fit.model.method` shows its choice.
        sensors: How many there are. A fit reads it from the data, so only a `Prior` needs it.
    """

    counts: tuple[int, ...] = eqx.field(static=True)
    noise: str = eqx.field(static=True)
    method: str = eqx.field(static=True)
    sensors: int | None = eqx.field(static=True)
    spectrum: Spectrum | None

    def __init__(
        self,
        sources: int,
        components: Any = 3,
        noise: str = "isotropic",
        method: str = "auto",
        sensors: int | None = None,
    ):
        sources = positive_count(sources, "sources")
        listed = components if np.ndim(components) else [components] * sources
        self.counts = tuple(positive_count(count, "components") for count in listed)
        if len(self.counts) != sources:
            raise ValueError(f"components lists {len(self.counts)} numbers, but there are {sources} sources.")
        if noise not in FORMS:
            raise ValueError(f'noise must be "isotropic", "diagonal" or "full", not {noise!r}.')
        if method not in ("auto", *METHODS):
            raise ValueError(f'method must be "auto", "exact" or "factorised", not {method!r}.')
        self.sensors = None if sensors is None else positive_count(sensors, "sensors")
        labels = joint_labels(self.counts)
        if method == "exact" and labels > MOST_LABELS:
            raise ValueError(
                f"The exact e-step would sum over {labels} joint labels, and its limit is {MOST_LABELS}. "
                'Use method="factorised", or fewer components.'
            )
        if method == "auto" and self.sensors is not None:
            most = _NEEDED_LABELS if sources > self.sensors else _CHEAP_LABELS
            method = "exact" if labels <= most else "factorised"
        self.noise, self.method, self.spectrum = noise, method, None

    @property
    def sources(self) -> int:
        return len(self.counts)

    @property
    def structure(self) -> Structure:
        if self.sensors is None:
            raise ValueError("This needs the number of sensors: give sensors=, or use the model of a fit.")
        return Structure(self.sensors, self.counts, self.noise)

    @property
    def _spectrum(self) -> Spectrum:
        assert self.spectrum is not None
        return self.spectrum

    # The data

    def adapted(self, layout: Layout) -> Model:
        super().adapted(layout)
        if layout.covariates is not None or layout.offset:
            raise ValueError("SourceSeparation takes no covariates or offset.")
        if len(layout.shape) > 1:
            raise ValueError(f"The data must have shape (rows, sensors), but each row has shape {layout.shape}.")
        sensors = int(np.prod(layout.shape))
        if self.sensors is None:
            return SourceSeparation(self.sources, self.counts, self.noise, self.method, sensors)
        if sensors != self.sensors:
            raise ValueError(f"The model has {self.sensors} sensors, but the data have {sensors} columns.")
        return self

    def width(self, layout: Layout) -> int:
        sensors, size = int(np.prod(layout.shape)), self.sources
        exact = self.adapted(layout).method == "exact"  # type: ignore
        return 3 * sensors + 2 * (joint_labels(self.counts) + size**2 if exact else sum(self.counts) + size)

    def sample_size(self, layout: Layout) -> int:
        return max(8192, 256 * self.sources, 8 * int(np.prod(layout.shape)))

    def explain_failure(self, sample: Block, names: list[str]) -> str | None:
        return explain_rank(self.structure, sample, names)

    # The two steps

    def _tables(self, point: Point) -> tuple[Subspace, Tables]:
        point = point.held(self.structure)
        subspace = Subspace.of(point, self.structure)
        return subspace, METHODS[self.method].of(subspace, point.densities, self.structure)

    def _log_density(self, subspace: Subspace, tables: Tables, block: Block) -> Array:
        y, rest = subspace.reduce(self._spectrum.frame.measure(block.x))
        return tables.log_density(y) + rest

    def _sweep(self, params: State, total: Callable[..., Summary]) -> Summary:
        """The statistics are the gradient of the log-likelihood: the posterior mean of the complete data's."""
        prepared, pull_back = jax.vjp(self._tables, params.point)

        def on_block(block: Block) -> Summary:
            value, slope = jax.value_and_grad(lambda own: self._log_density(*own, block) @ block.weights)(prepared)
            return Summary(value, block.weights.sum(), slope)

        value, weight, slope = total(on_block)
        return Summary(value - weight * self._log_unit, weight, pull_back(slope)[0])

    @property
    def _log_unit(self) -> Array:
        return jnp.log(self._spectrum.frame.scale).sum()

    def e_step(self, params: State, rows: Rows) -> Summary:
        return self._sweep(params, rows.total)

    def statistics(self, params: State, block: Block) -> PyTree:
        return self._sweep(params, lambda on_block: on_block(block)).statistics

    def _seen(self, point: Point) -> tuple[Subspace, Array, Blurred]:
        subspace, tables = self._tables(point)
        blur = tables.blur(jnp.where(self.structure.present, point.densities.variances, jnp.inf).min(1))
        return subspace, blur, blurred(point.densities, blur)

    def _require_identified(self) -> None:
        sensors, sources = self.structure.sensors, self.sources
        if self.noise == "full":
            raise ValueError(
                "The data cannot identify a full noise covariance: Gaussian noise along a column of the mixing "
                'is the same as a wider source. Use noise="diagonal", or give a Prior.'
            )
        if self.noise == "diagonal" and sources > sensors * (sensors - 1) // 2:
            raise ValueError(
                f"{sensors} sensors can identify a noise variance for each with at most "
                f'{sensors * (sensors - 1) // 2} sources, not {sources}. Use noise="isotropic", or give a Prior.'
            )

    def update(self, params: State, summary: Summary, prior: Any) -> Step:
        structure, point = self.structure, params.point
        self._require_identified()
        fixed = jax.lax.stop_gradient(point.held(structure))
        slope, rows = summary.statistics, summary.weight
        if prior is None:
            stiffness = Stiffness(0 * rows, jax.tree.map(jnp.zeros_like, fixed.densities), 0 * rows)
        else:
            pull = jax.grad(lambda point: prior.penalty(point.held(structure), structure))(point)
            slope, stiffness = jax.tree.map(jnp.subtract, slope, pull), prior.stiffness(fixed, structure)
            rows = rows / prior.unit
        slope, stiffness = jax.tree.map(lambda leaf: leaf / summary.weight, (slope, stiffness))
        seen = self._seen(fixed)
        step = natural_step(fixed, slope, jax.lax.stop_gradient(stiffness), structure, seen)
        moved = jax.tree.map(jnp.add, point, step).held(structure).standard()

        eps = jnp.finfo(rows.dtype).eps
        collapsed = (jnp.min(fixed.densities.variances + seen[1][:, None]) < 100 * eps) | (
            (structure.sensors > self.sources)
            & (structure.noise.log_variances(fixed.noise).min() < jnp.log(self._spectrum.floor) - 3)
        )
        status = jnp.where(collapsed & (prior is None), Status.COLLAPSED, Status.CONVERGED)
        return Step(State(moved, slope, jnp.maximum(rows, self._spectrum.rows)), status)

    # Starts

    @property
    def pilots(self) -> tuple[Model, ...]:
        return (SecondMoments(self.structure),)

    def with_pilots(self, fits: tuple[PyTree, ...], sample: Rows) -> Model:
        return eqx.tree_at(lambda model: model.spectrum, self, fits[0], is_leaf=lambda leaf: leaf is None)

    def _state(self, point: Point) -> State:
        return State(point, jax.tree.map(jnp.zeros_like, point), self._spectrum.rows)

    def initial(self, sample: Rows, key: Array, attempt: Array) -> State:
        return self._state(start.unmixed_start(self._spectrum, self.structure, sample.flat(), key))

    def template(self, sample: Rows, key: Array) -> State:
        return self._state(start.plain_start(self._spectrum, self.structure))

    # Priors

    def default_prior(self, sample: Rows, size: Size) -> Guard:
        return Guard.around(self._spectrum, self.structure, size)

    def penalty(self, params: State, summary: Summary, prior: Any) -> Array:
        return prior.penalty(params.point.held(self.structure), self.structure)

    # The chart. The step's metric depends on the prior and is never formed. Instead a tangent is a move together
    # with the gradient that the metric turns into it, so lowering it is reading that gradient.

    def difference(self, base: State, params: State) -> PyTree:
        return jax.tree.map(jnp.subtract, params.point, base.point), params.slope, params.rows - base.rows

    def displace(self, base: State, tangent: PyTree) -> State:
        return State(jax.tree.map(jnp.add, base.point, tangent[0]), tangent[1], base.rows + tangent[2])

    def lower(self, base: State, tangent: PyTree) -> PyTree:
        return tangent[1], *jax.tree.map(jnp.zeros_like, tangent[1:])

    def rounding(self, params: State) -> Array:
        point, structure = params.point, self.structure
        subspace = Subspace.of(point, structure)
        whitened = apply(subspace.whitening, point.mixing)
        # The part outside the subspace is a small difference, and the exact step expands each square.
        outside = jnp.linalg.norm(whitened) / 4 if structure.sensors > self.sources else 0
        tightest = point.densities.variances.min(1) + 1 / jnp.sum(whitened**2, 0)
        inside = jnp.sum(1 / tightest if self.method == "exact" else tightest**-0.5)
        return jnp.finfo(whitened.dtype).eps * (8 + outside + inside)

    # Results

    def _unframed(self, point: Point) -> tuple[Array, Array, Array]:
        """The mixing, the mean and the noise's covariance, in the units of the data."""
        shift, scale = self._spectrum.frame
        covariance = scale[:, None] * self.structure.noise.covariance(point.noise) * scale
        return scale[:, None] * point.mixing, shift + scale * point.mean, covariance

    def named(self, params: State) -> dict[str, Array]:
        structure = self.structure
        point = params.point.held(structure).shown()
        (mixing, mean, covariance), densities = self._unframed(point), padded(point.densities, structure.present)
        return {
            "mixing": mixing,
            "mean": mean,
            structure.noise.key: structure.noise.named(covariance),
            "weights": densities.weights,
            "source_means": densities.means,
            "source_variances": densities.variances,
        }

    def placed(self, named: dict[str, Array], like: State) -> State:
        structure, (shift, scale) = self.structure, self._spectrum.frame
        covariance = structure.noise.from_named(named[structure.noise.key]) / scale[:, None] / scale
        weights = jnp.where(named["weights"] > 0, named["weights"], jnp.nan)
        densities = Densities(jnp.log(weights), named["source_means"], jnp.log(named["source_variances"]))
        point = Point.of(
            named["mixing"] / scale[:, None],
            (named["mean"] - shift) / scale,
            structure.noise.from_covariance(covariance),
            padded(densities, structure.present),
        )
        return self._state(point.held(structure))

    def tidy(self, params: State) -> State:
        return params._replace(point=conventional(params.point, self.structure, self._spectrum.frame.scale))

    def _gaussian(self, params: State) -> Array:
        """Which sources are no further from Gaussian than chance would fit in so many rows."""
        freedom = 3 * (np.array(self.counts) - 1) + self.sources
        chance = (freedom + 4 * np.sqrt(2 * freedom) + 4) / 2
        return params.rows * self._seen(params.point.held(self.structure))[2].negentropy < chance

    def final_status(self, params: State, status: Array) -> Array:
        return jnp.where(~is_failure(status) & (self._gaussian(params).sum() > 1), Status.UNIDENTIFIED, status)

    def describe(self, status: Status, params: State) -> str | None:
        if status == Status.COLLAPSED:
            return (
                "The noise, or a component of a source, collapsed to a width of 0, where the likelihood is "
                'unbounded. Use prior="auto".'
            )
        if status != Status.UNIDENTIFIED:
            return None
        gaussian = np.flatnonzero(evaluate(SourceSeparation._gaussian, self, params))
        return (
            f"Sources {', '.join(map(str, gaussian))} look Gaussian in these data, and Gaussian sources cannot be "
            "told apart: any rotation of them fits as well. Ask for fewer sources, or give more rows."
        )

    def free_parameters(self, params: State) -> int:
        structure = self.structure
        # Each source's location and scale belong to the mean and the mixing.
        densities = sum(3 * count - 3 for count in self.counts)
        return structure.sensors * (self.sources + 1) + structure.noise.size + densities

    def scorer(self, params: State, use: Callable[[Callable[[Block], Any]], Any], wanted: str) -> Any:
        point, (shift, scale) = params.point.held(self.structure), self._spectrum.frame
        subspace, tables = self._tables(point)
        stretch, location = jnp.exp(point.log_scale)[:, None], point.location[:, None]

        def belief(block: Block) -> Belief:
            return tables.belief(subspace.reduce(self._spectrum.frame.measure(block.x))[0], self.structure)

        def separated(block: Block) -> tuple[Array, ...]:
            means, variances, probabilities = belief(block)
            labels = jnp.argmax(probabilities, 1).astype(means.dtype)
            denoised = shift[:, None] + scale[:, None] * (point.mixing @ means + point.mean[:, None])
            return stretch * (means + location), stretch**2 * variances, labels, denoised

        scores = {
            "log_prob": lambda block: self._log_density(subspace, tables, block) - self._log_unit,
            "posterior": lambda block: separated(block)[0],
            "separated": separated,
        }
        return use(scores[wanted]) if wanted in scores else super().scorer(params, use, wanted)

    def log_prob(self, params: State, block: Block) -> Array:
        return self.scorer(params, lambda score: score(block), "log_prob")

    def posterior(self, params: State, block: Block) -> Array:
        """The sources' means."""
        return self.scorer(params, lambda score: score(block), "posterior")

    def draw(self, key: Array, params: State) -> Array:
        point, (shift, scale) = params.point.held(self.structure), self._spectrum.frame
        choice, own, sensed = jax.random.split(key, 3)
        places = np.arange(self.sources), jax.random.categorical(choice, point.densities.log_weights)
        chosen = Densities(*(table[places] for table in point.densities))
        sources = chosen.means + jnp.sqrt(chosen.variances) * jax.random.normal(own, (self.sources,), scale.dtype)
        white = jax.random.normal(sensed, (len(scale), 1), scale.dtype)
        noise = apply(self.structure.noise.colouring(point.noise), white)[:, 0]
        return shift + scale * (point.mixing @ sources + point.mean + noise)
