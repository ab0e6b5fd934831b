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
from infogeo.models.separation.e_steps import METHODS, Belief, Exact, Tables, joint_labels
from infogeo.models.separation.geometry import SeparationGeometry
from infogeo.models.separation.noise import FORMS, apply
from infogeo.models.separation.point import Densities, Point, Structure, conventional, from_named, to_named
from infogeo.models.separation.priors import Guard, Referenced
from infogeo.models.separation.reshaping import Evidence, histogram
from infogeo.models.separation.scoring import Stiffness, natural_step
from infogeo.models.separation.spectrum import SecondMoments, Spectrum, explain_rank
from infogeo.models.separation.subspace import Subspace
from infogeo.numerics.fixed_point import is_failure
from infogeo.numerics.precision import evaluate
from infogeo.numerics.status import Status

MOST_LABELS = 2**15
_CHEAP_LABELS = 256


class State(NamedTuple):
    point: Point
    slope: Point
    """The objective's gradient, per row, where the step to `point` began."""
    rows: Array
    """How many observations that step saw."""
    order: Array
    """In which the sources are shown, as floats. The factorised step depends a little on the order in `point`."""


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
        if method not in ("auto", "exact", "factorised"):
            raise ValueError(f'method must be "auto", "exact" or "factorised", not {method!r}.')
        self.sensors = None if sensors is None else positive_count(sensors, "sensors")
        labels = joint_labels(self.counts)
        overcomplete = sources > (self.sensors or sources)
        if overcomplete and method == "factorised":
            raise ValueError('The factorised e-step needs at least as many sensors as sources. Use method="exact".')
        if method == "auto" and self.sensors is not None:
            method = "exact" if overcomplete or labels <= _CHEAP_LABELS else "factorised"
        if method == "exact" and labels > MOST_LABELS:
            remedy = "More sources than sensors need it: use" if overcomplete else 'Use method="factorised", or'
            raise ValueError(
                f"The exact e-step would sum over {labels} joint labels, and its limit is {MOST_LABELS}. "
                f"{remedy} fewer components or sources."
            )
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
    def geometry(self) -> SeparationGeometry:
        """The manifold of the complete data, which a `Prior` on the separation is on."""
        return SeparationGeometry(self.structure)

    @property
    def starts(self) -> int:  # pyright: ignore[reportIncompatibleVariableOverride]
        """A noiseless unmixing is a good start, but there is none for more sources than sensors."""
        return 10 if self._overcomplete else 1

    @property
    def _overcomplete(self) -> bool:
        return self.sources > (self.sensors or self.sources)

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
        return 3 * sensors + 2 * (
            (joint_labels(self.counts) if exact else sum(self.counts)) + size * (size if exact else 1)
        )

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

        (subspace, tables), densities = prepared, params.point.held(self.structure).densities

        def on_block(block: Block) -> Summary:
            x, weights = self._spectrum.frame.measure(block.x), block.weights
            (y, rest), back = jax.vjp(lambda subspace: subspace.reduce(x), subspace)
            sums = tables.sums(y, weights)
            slope = back((sums.y, weights))[0], sums.tables
            bins = (
                None
                if self.method == "exact"
                else histogram(*jax.lax.stop_gradient((densities, subspace, y, weights)))
            )
            return Summary(sums.value + rest @ weights, weights.sum(), (slope, bins))

        value, weight, (slope, bins) = total(on_block)
        return Summary(value - weight * self._log_unit, weight, (pull_back(slope)[0], bins))

    @property
    def _log_unit(self) -> Array:
        return jnp.log(self._spectrum.frame.scale).sum()

    def e_step(self, params: State, rows: Rows) -> Summary:
        return self._sweep(params, rows.total)

    def statistics(self, params: State, block: Block) -> PyTree:
        return self._sweep(params, lambda on_block: on_block(block)).statistics

    def _seen(self, point: Point) -> tuple[Subspace, Blurred]:
        subspace, tables = self._tables(point)
        blur = subspace.errors / subspace.shares
        if isinstance(tables, Exact):
            blur = tables.blur(jnp.where(self.structure.present, point.densities.variances, jnp.inf).min(1))
        return subspace, blurred(point.densities, blur)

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

    def _collapsed(self, point: Point, seen: Blurred) -> Array:
        structure, floor = self.structure, self._spectrum.floor
        silent = structure.noise.log_variances(point.noise).min() < jnp.log(floor / 20)
        return (silent & (structure.sensors > self.sources)) | (
            seen.spreads.min() < 100 * jnp.finfo(floor.dtype).eps
        )

    def update(self, params: State, summary: Summary, prior: Any) -> Step:
        if not isinstance(prior, Referenced):
            self._require_identified()
        structure, point, rows = self.structure, params.point, summary.weight
        fixed = jax.lax.stop_gradient(point.held(structure))
        own, bins = jax.tree.map(lambda total: total / summary.weight, summary.statistics)
        slope, stiffness = own, Stiffness(0 * rows, jax.tree.map(jnp.zeros_like, fixed.densities), 0 * rows)
        if prior is not None:
            pull = jax.grad(lambda point: prior.penalty(point.held(structure), structure))(point)
            pull, stiffness = jax.tree.map(
                lambda total: total / summary.weight, (pull, prior.stiffness(fixed, structure))
            )
            slope, rows = jax.tree.map(jnp.subtract, own, pull), rows / prior.unit
        rows, (subspace, seen) = jnp.maximum(rows, self._spectrum.rows), self._seen(fixed)
        evidence = Evidence(own.densities, slope.densities, bins, 1 / rows)
        step = natural_step(fixed, slope, evidence, jax.lax.stop_gradient(stiffness), structure, subspace, seen)
        if isinstance(prior, Referenced):
            log_scale, location = prior.rescaling(point.held(structure), structure)
            moved = jax.tree.map(jnp.add, point, step._replace(log_scale=log_scale, location=location)).held(
                structure
            )
        else:
            moved = jax.tree.map(jnp.add, point, step).held(structure).standard()
        status = jnp.where((prior is None) & self._collapsed(fixed, seen), Status.COLLAPSED, Status.CONVERGED)
        return Step(State(moved, slope, rows, params.order), status)

    # Starts

    @property
    def pilots(self) -> tuple[Model, ...]:
        return (SecondMoments(self.structure),)

    def with_pilots(self, fits: tuple[PyTree, ...], sample: Rows) -> Model:
        return eqx.tree_at(lambda model: model.spectrum, self, fits[0], is_leaf=lambda leaf: leaf is None)

    def _state(self, point: Point) -> State:
        order, rows = jnp.arange(self.sources, dtype=point.mean.dtype), self._spectrum.rows
        return State(point, jax.tree.map(jnp.zeros_like, point), rows, order)

    def initial(self, sample: Rows, key: Array, attempt: Array) -> State:
        return self._state(start.unmixed_start(self._spectrum, self.structure, sample.flat(), key, attempt))

    def template(self, sample: Rows, key: Array) -> State:
        return self._state(start.plain_start(self._spectrum, self.structure))

    # Priors

    def default_prior(self, sample: Rows, size: Size) -> Guard:
        return Guard.around(self._spectrum, self.structure, size, self.method == "exact")

    def bind(self, prior: Any, like: State) -> Referenced:
        return Referenced.of(prior, self.structure, self._spectrum)

    def aligned(self, params: State, prior: Any) -> State:
        return params if self.is_symmetric(prior) else self._state(prior.aligned(params.point, self.structure))

    def penalty(self, params: State, summary: Summary, prior: Any) -> Array:
        return prior.penalty(params.point.held(self.structure), self.structure)

    # The chart. The step's metric depends on the prior and is never formed. Instead a tangent is a move together
    # with the gradient that the metric turns into it, so lowering it is reading that gradient.

    def difference(self, base: State, params: State) -> PyTree:
        return jax.tree.map(jnp.subtract, params.point, base.point), params.slope

    def displace(self, base: State, tangent: PyTree) -> State:
        return base._replace(point=jax.tree.map(jnp.add, base.point, tangent[0]), slope=tangent[1])

    def lower(self, base: State, tangent: PyTree) -> PyTree:
        return tangent[1], jax.tree.map(jnp.zeros_like, tangent[1])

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

    def named(self, params: State) -> dict[str, Array]:
        point = params.point.held(self.structure).shown().reordered(params.order.astype(int))
        return to_named(point, self.structure, self._spectrum.frame)

    def placed(self, named: dict[str, Array], like: State) -> State:
        point = from_named(named, self.structure, self._spectrum.frame).held(self.structure)
        return self._state(jax.tree.map(lambda leaf: jnp.where(jnp.isinf(leaf), jnp.nan, leaf), point))

    def tidy(self, params: State) -> State:
        point, order = conventional(params.point, self.structure, self._spectrum.frame.scale)
        return params._replace(point=point, order=order.astype(params.order.dtype))

    def is_symmetric(self, prior: Any) -> bool:
        return not isinstance(prior, Referenced)

    def _gaussian(self, params: State) -> Array:
        """Which sources are no further from Gaussian than chance would fit in so many rows."""
        freedom = 3 * (np.array(self.counts) - 1) + self.sources
        chance = (freedom + 4 * np.sqrt(2 * freedom) + 4) / 2
        negentropy = jax.vmap(Blurred.negentropy)(self._seen(params.point.held(self.structure))[1])
        return (params.rows * negentropy < chance)[params.order.astype(int)]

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
            shown = stretch * (means + location), stretch**2 * variances, labels
            return *(table[params.order.astype(int)] for table in shown), denoised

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
