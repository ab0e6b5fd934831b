"""Finite mixtures of any model."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from infogeo.families.counts import positive_count
from infogeo.models import seeding
from infogeo.models.complete_data import complete_data
from infogeo.models.components import Assorted, Components, Copies
from infogeo.models.convert import as_model
from infogeo.models.family import FamilyModel
from infogeo.models.mixture_prior import MixturePrior, bind_mixture_prior
from infogeo.models.model import Form, Layout, Model, Size, Step, Summary
from infogeo.models.rows import Block, Rows
from infogeo.numerics.fixed_point import is_failure
from infogeo.numerics.logarithm import log
from infogeo.numerics.precision import as_leaf, is_traced
from infogeo.numerics.status import Status

_EMPTY = 1e-12  # the share of the rows below which a component is empty, and keeps its parameters


class MixtureParams(NamedTuple):
    log_weights: Array
    stack: PyTree


class Guide(NamedTuple):
    """What starts and the default prior know of the data."""

    wholes: tuple[PyTree, ...]
    """Each distinct model's fit to all the rows."""
    emphasis: Array
    """A factor for each landmark."""


def _responsibilities(joint: Array, labels: Array | None) -> tuple[Array, Array, Array]:
    """Each row's log-density, and its responsibilities as a numerator and a denominator."""
    if labels is not None:
        joint = jnp.where(~(labels >= 0) | (labels == jnp.arange(len(joint))[:, None]), joint, -jnp.inf)
    top = jax.lax.stop_gradient(joint.max(0))
    masses = jnp.exp(joint - top)
    total = masses.sum(0)
    return top + log(total), masses, total


def _frozen_weights(weights: Any, components: int) -> Any:
    weights = as_leaf(weights)
    if not is_traced(weights) and (
        weights.shape != (components,) or weights.min() <= 0 or abs(weights.sum() - 1) > 1e-6
    ):
        raise ValueError(f"Frozen weights must be {components} positive numbers that sum to 1, not {weights}.")
    return weights


class Mixture(Model):
    """A mixture, p(x) = Σ wₖ pₖ(x).

    Args:
        model: A family or any other model; or a list of different ones, one per component.
        components: How many there are.
        shared: Names of parameters that all components share, such as `("covariance",)`, or entries of θ.
        frozen: Parameters to hold fixed, by name, `weights` included, with one value or one per component.
    """

    parts: Components
    weights: Any
    """Frozen weights, or None."""
    exchangeable: bool = eqx.field(static=True)
    guide: Guide | None

    starts: ClassVar[int] = 10
    converged_on_boundary: ClassVar[bool] = True

    def __init__(self, model: Any, components: int | None = None, shared: Any = (), frozen: Any = None):
        if not isinstance(frozen, dict | None):
            raise TypeError(f'frozen must map names to values, as in {{"variance": 1.0}}, not be {frozen!r}.')
        shared, held = (shared,) if isinstance(shared, str) else tuple(shared), dict(frozen or {})
        weights = held.pop("weights", None)
        if isinstance(model, list | tuple):
            if components not in (None, len(model)):
                raise ValueError(f"components is {components}, but {len(model)} models are listed.")
            if shared or held:
                raise ValueError("Components of different models can share nothing, and freeze only `weights`.")
            self.parts = Assorted(positive_count(len(model), "The number of models"), tuple(map(as_model, model)))
        else:
            count, component = positive_count(components, "components"), as_model(model)
            self.parts = Copies(count, component.constrained(shared, held, count) if shared or held else component)
        self.weights = None if weights is None else _frozen_weights(weights, self.parts.count)
        self.exchangeable = isinstance(self.parts, Copies) and not frozen
        self.guide = None

    @property
    def components(self) -> int:
        return self.parts.count

    @property
    def component_count(self) -> int:
        return self.components

    @property
    def geometry(self) -> Any:
        """The manifold of the pair (x, label), which a `Prior` on the mixture is on."""
        return complete_data(self)

    def _replace(self, field: str, value: Any) -> "Mixture":
        return eqx.tree_at(lambda mixture: getattr(mixture, field), self, value, is_leaf=lambda leaf: leaf is None)

    # The data

    def adapted(self, layout: Layout) -> Model:
        parts = self.parts.adapted(layout._replace(labels=False))
        return self if parts is self.parts else self._replace("parts", parts)

    def readable(self, block: Block) -> Array:
        cells = jnp.stack([model.readable(block) for model in self.parts.models])
        return cells[0] | cells.all(1).any(0)

    def needs(self, column: int) -> str:
        return " or ".join(model.needs(column) for model in self.parts.models)

    def explain_failure(self, sample: Block, names: list[str]) -> str | None:
        return next(filter(None, (model.explain_failure(sample, names) for model in self.parts.models)), None)

    def log_base(self, block: Block) -> Array:
        return self.parts.log_base(block)

    def width(self, layout: Layout) -> int:
        return sum(model.width(layout) for model in self.parts.models) + 2 * self.components

    def sample_size(self, layout: Layout) -> int:
        columns = int(np.prod(layout.shape)) + (layout.covariates or 0)
        return max(4096, self.components * max(128, 4 * columns))

    # The two steps

    @property
    def ascends(self) -> bool:
        return all(model.ascends for model in self.parts.models)

    def _sweep(self, params: MixtureParams, total: Callable[..., Summary]) -> Summary:
        def with_form(form: Form) -> Summary:
            def on_block(block: Block) -> Summary:
                each, statistics = form.evaluate(block)
                log_prob, masses, divisor = _responsibilities(each + params.log_weights[:, None], block.labels)
                shares = masses * (block.weights / divisor)
                found = shares.sum(1), statistics(shares)
                return Summary(jnp.sum(log_prob * block.weights), block.weights.sum(), found)

            summary = total(on_block)
            counts, statistics = summary.statistics
            return summary._replace(statistics=(counts, form.finish(statistics, counts)))

        return self.parts.with_form(params.stack, with_form)

    def e_step(self, params: MixtureParams, rows: Rows) -> Summary:
        return self._sweep(params, rows.total)

    def statistics(self, params: MixtureParams, block: Block) -> PyTree:
        return self._sweep(params, lambda on_block: on_block(block)).statistics

    def scorer(self, params: MixtureParams, use: Callable[[Callable[[Block], Any]], Any], wanted: str) -> Any:
        def score(form: Form, block: Block) -> Any:
            joint = form.evaluate(block).log_prob + params.log_weights[:, None]
            log_prob, masses, divisor = _responsibilities(joint, block.labels)
            if wanted == "log_prob":
                return log_prob
            if wanted == "posterior":
                return masses * (1 / divisor)
            # Anything else is a mean given the row, so it is averaged over the components.
            averaged = "expected_cells" if wanted == "impute" else wanted
            each = self.parts.gather(lambda model, one: getattr(model, averaged)(one, block), params.stack)
            mean = jnp.einsum("kr,k...r->...r", masses / divisor, each)
            return (
                jnp.where(jnp.isnan(block.x), self.parts.models[0].as_cells(mean), block.x)
                if wanted == "impute"
                else mean
            )

        return self.parts.with_form(params.stack, lambda form: use(lambda block: score(form, block)))

    def log_prob(self, params: MixtureParams, block: Block) -> Array:
        return self.scorer(params, lambda score: score(block), "log_prob")

    def implied(self, params: MixtureParams) -> PyTree:
        def weighted(model: Model, one: PyTree, weight: Array) -> PyTree:
            return jax.tree.map(lambda leaf: weight * leaf, model.implied(one))

        weights = jnp.exp(params.log_weights)
        return weights, self.parts.each(weighted, params.stack, self.parts.split(weights))

    def update(self, params: MixtureParams, summary: Summary, prior: MixturePrior | None) -> Step:
        counts, statistics = summary.statistics
        empty = counts < _EMPTY * summary.weight
        kept = self.parts.each(
            lambda _, own, empty: jax.tree.map(lambda leaf: jnp.where(empty, 0, leaf), own),
            statistics,
            self.parts.split(empty),
        )
        summaries = Summary(jnp.zeros_like(counts), jnp.where(empty, 0, counts), kept)
        masses, priors = (counts, None) if prior is None else prior.pseudo(self.parts, params, summaries)
        stack, statuses = self.parts.update(params.stack, summaries, priors)
        if self.weights is None:
            log_weights = jnp.log(jnp.maximum(masses / masses.sum(), _EMPTY**2))
        else:
            log_weights = jnp.log(self.weights)
        status = jnp.where(empty, Status.EMPTY, statuses).max()
        status = jnp.where(is_failure(statuses).any(), Status.COLLAPSED, status)
        return Step(MixtureParams(log_weights, stack), status)

    # Starts

    @property
    def pilots(self) -> tuple[Model, ...]:
        return self.parts.pilots

    def with_pilots(self, fits: tuple[PyTree, ...], sample: Rows) -> Model:
        block = jax.lax.stop_gradient(sample.flat())
        return self._replace("guide", Guide(fits, seeding.clumpiness(self._points(fits, block), block.weights)))

    def _points(self, wholes: tuple[PyTree, ...], block: Block) -> Array:
        return seeding.standardise(self.parts.landmarks(jax.lax.stop_gradient(wholes), block), block.weights)

    def initial(self, sample: Rows, key: Array, attempt: Array) -> MixtureParams:
        assert self.guide is not None
        wholes, block, indices = self.guide.wholes, sample.flat(), jnp.arange(self.components)
        emphasis = jnp.where(attempt % 2 == 0, self.guide.emphasis, 1)[:, None]
        points = emphasis * self._points(wholes, block)
        centres = seeding.find_centres(points, block.weights, block.labels, self.components, key, attempt % 4 < 2)
        groups = seeding.nearest(points, centres, block.labels)

        # Each group is summed around one of its own rows, so that a tight and distant one keeps its digits.
        distances = jnp.sum((points - centres[groups].T) ** 2, 0)
        members = (groups == indices[:, None]) & (block.weights > 0)
        typical = jnp.argmin(jnp.where(members, distances, jnp.inf), 1)
        rows = self.parts.split(jax.tree.map(lambda leaf: jnp.moveaxis(leaf[..., typical], -1, 0), block))
        stack = self.parts.each(lambda model, one, row: model.near(one, row), self.parts.spread(wholes), rows)

        def with_form(form: Form) -> Summary:
            def on_block(block: Block) -> tuple[Array, PyTree]:
                shares = self.parts.start_shares(block.labels == indices[:, None]) * block.weights
                return shares.sum(1), form.evaluate(block).statistics(shares)

            counts, statistics = sample.labelled(groups.astype(points.dtype)).total(on_block)
            return Summary(jnp.zeros_like(counts), counts, form.finish(statistics, counts))

        summaries = self.parts.with_form(stack, with_form, local=True)
        summaries = self.parts.smoothed(
            summaries, 1 / jnp.maximum(jnp.sum(block.weights > 0, dtype=points.dtype), 100)
        )
        # A group of tied rows, whose fit does not exist, keeps the params that it was summed around.
        stack = self.parts.update(stack, summaries, None).params
        weights = summaries.weight / summaries.weight.sum() if self.weights is None else self.weights
        return MixtureParams(jnp.log(weights), stack)

    # Priors

    def default_prior(self, sample: Rows, size: Size) -> MixturePrior | None:
        assert self.guide is not None
        if self.components == 1:
            return None
        pairs = list(zip(self.parts.models, self.guide.wholes, strict=True))
        parameters = self.components * np.mean([model.free_parameters(whole) for model, whole in pairs])
        fade = jnp.minimum(1, float(parameters) * size.unit / size.rows)
        priors = tuple(model.component_prior(whole, sample, fade, size.unit) for model, whole in pairs)
        return MixturePrior(jnp.full(self.components, fade * size.unit), self.parts.spread(priors))

    def bind(self, prior: Any, like: MixtureParams) -> MixturePrior:
        return bind_mixture_prior(self.parts, prior, like)

    def penalty(self, params: MixtureParams, summary: Summary, prior: MixturePrior) -> Array:
        counts, statistics = summary.statistics
        return prior.penalty(self.parts, params, Summary(jnp.zeros_like(counts), counts, statistics))

    # The chart: log-weights and each component's own, under the complete-data metric

    def difference(self, base: MixtureParams, params: MixtureParams) -> PyTree:
        tangents = self.parts.each(lambda model, a, b: model.difference(a, b), base.stack, params.stack)
        return params.log_weights - base.log_weights, tangents

    def displace(self, base: MixtureParams, tangent: PyTree) -> MixtureParams:
        stack = self.parts.each(lambda model, one, own: model.displace(one, own), base.stack, tangent[1])
        return MixtureParams(jax.nn.log_softmax(base.log_weights + tangent[0]), stack)

    def lower(self, base: MixtureParams, tangent: PyTree) -> PyTree:
        weights = jnp.exp(base.log_weights)

        def weighted(model: Model, one: PyTree, own: PyTree, weight: Array) -> PyTree:
            return jax.tree.map(lambda leaf: weight * leaf, model.lower(one, own))

        lowered = self.parts.each(weighted, base.stack, tangent[1], self.parts.split(weights))
        return weights * (tangent[0] - weights @ tangent[0]), lowered

    def rounding(self, params: MixtureParams) -> Array:
        return self.parts.rounding(params.stack)

    # Results

    def named(self, params: MixtureParams) -> dict[str, Array]:
        return {"weights": jnp.exp(params.log_weights), **self.parts.named(params.stack)}

    def template(self, sample: Rows, key: Array) -> MixtureParams:
        assert self.guide is not None
        uniform = jnp.full(self.components, -np.log(self.components), self.guide.emphasis.dtype)
        return MixtureParams(uniform, self.parts.spread(self.guide.wholes))

    def placed(self, named: dict[str, Array], like: MixtureParams) -> MixtureParams:
        own = {name: value for name, value in named.items() if name != "weights"}
        weights = named["weights"] if self.weights is None else self.weights
        return MixtureParams(jnp.log(weights / weights.sum()), self.parts.placed(own, like.stack, weights))

    def aligned(self, params: MixtureParams, prior: Any) -> MixtureParams:
        return params if self.is_symmetric(prior) or not self.exchangeable else prior.aligned(self.parts, params)

    def is_symmetric(self, prior: MixturePrior | None) -> bool:
        return self.exchangeable and (prior is None or prior.exchangeable)

    def tidy(self, params: MixtureParams) -> MixtureParams:
        named = self.parts.named(params.stack)
        # By the mean if there is one, with the other parameters breaking ties.
        keys = [
            named[name].reshape(self.components, -1)[:, 0] for name in sorted(named, key=lambda n: (n != "mean", n))
        ]
        order = jnp.lexsort(keys[::-1])
        return jax.tree.map(lambda leaf: leaf[order], params)

    def final_status(self, params: MixtureParams, status: Array) -> Array:
        def of_part(model: Model, one: PyTree) -> Array:
            return model.final_status(one, status) if isinstance(model, FamilyModel) else status

        own = self.parts.gather(of_part, params.stack)
        return own[jnp.argmax(own != status)]

    def free_parameters(self, params: MixtureParams) -> int:
        return self.parts.free_parameters(params.stack) + (self.components - 1) * (self.weights is None)

    def draw(self, key: Array, params: MixtureParams) -> Array:
        return self.draws(key, params, 1)[0]

    def draws(self, key: Array, params: MixtureParams, count: int) -> Array:
        return self.labelled_draws(key, params, count)[0]

    def labelled_draws(self, key: Array, params: MixtureParams, count: int) -> tuple[Array, Array]:
        """Observations, and the components that they came from."""
        choice, key = jax.random.split(key)
        edges = jnp.cumsum(jnp.exp(params.log_weights))[:-1]
        labels = jnp.sum(edges[:, None] <= jax.random.uniform(choice, (count,), edges.dtype), 0, dtype=jnp.int32)
        return self.parts.draws(key, params.stack, labels), labels
