"""The protocol between a model and the one loop that fits it."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import PyTree

from infogeo.models.rows import Block, Rows
from infogeo.numerics.module import Internal
from infogeo.numerics.status import Status


class Layout(NamedTuple):
    """What is known of the data before any is read."""

    shape: tuple[int, ...]
    """Of one observation: () for a single column."""
    covariates: int | None = None
    offset: bool = False
    labels: bool = False
    gaps: int = 0
    """No row has more missing cells than this."""


class Size(NamedTuple):
    """How much data there is."""

    rows: Any
    """The sum of the weights."""
    unit: Any
    """The weight of one observation: 1, unless the weights are too small to be counts."""


class Summary(NamedTuple):
    """What a pass finds. Every leaf adds over rows, so blocks, devices and chunks combine exactly."""

    log_likelihood: Array
    weight: Array
    statistics: PyTree


class Step(NamedTuple):
    """The next parameters, and the `Status` that a fit ending here should report."""

    params: PyTree
    status: Any = int(Status.CONVERGED)


class Evaluated(NamedTuple):
    """A stack of components on one block."""

    log_prob: Array
    """Shape (components, rows)."""
    statistics: Callable[[Array], PyTree]
    """Given a weight per component and row."""


class Form(NamedTuple):
    """One way to evaluate a stack of components on blocks."""

    evaluate: Callable[[Block], Evaluated]
    finish: Callable[[PyTree, Array], PyTree] = lambda statistics, counts: statistics
    """Applied to the sums over blocks, and linear in them."""


class Model(Internal):
    """Something that `ig.fit` can fit. A subclass writes the first four methods; the rest have defaults.

    `params` is any PyTree of floating-point arrays, best unconstrained. By default it is a dict, and it is
    also what `Fit.params` shows. The loop adds weights, acceleration, restarts, stopping, streaming, sharding
    and gradients, and `Mixture` takes any model as its component.
    """

    def initial(self, sample: Rows, key: Array, attempt: Array) -> PyTree:
        """A start, from a sample of the rows (`sample.flat()` is one block). `attempt` counts from 0."""
        raise NotImplementedError

    def log_prob(self, params: PyTree, block: Block) -> Array:
        """The log-density of each row, less `log_base`."""
        raise NotImplementedError

    def statistics(self, params: PyTree, block: Block) -> PyTree:
        """The e-step: sums over the block's rows, each multiplied by its weight."""
        raise NotImplementedError

    def update(self, params: PyTree, summary: Summary, prior: Any) -> PyTree:
        """The m-step: the next parameters, or a `Step`. The loop shortens one that lowers the objective."""
        raise NotImplementedError

    # The pass

    starts: ClassVar[int] = 1
    """The default number of starts."""
    converged_on_boundary: ClassVar[bool] = False
    """Whether a best point on the boundary counts as converged."""

    @property
    def component_count(self) -> int:
        """How many components labels can name. A fit needs as many distinct rows."""
        return 1

    @property
    def ascends(self) -> bool:
        """Whether `update` raises the objective, so that a step which lowers it should be shortened."""
        return True

    def is_accelerated(self, prior: Any) -> bool:
        """Whether quasi-Newton leaps help under this prior."""
        return True

    def summarise(self, params: PyTree, block: Block) -> Summary:
        weights = block.weights
        return Summary(self.log_prob(params, block) @ weights, weights.sum(), self.statistics(params, block))

    def e_step(self, params: PyTree, rows: Rows) -> Summary:
        """Override it to do work once per pass instead of once per block. The result must add over rows."""
        return rows.total(lambda block: self.summarise(params, block))

    def revisits(self, prior: Any) -> bool:
        """Whether a step takes a second pass, `revisit`."""
        return False

    def revisit(self, params: PyTree, summary: Summary, rows: Rows) -> PyTree:
        """Sums that need the whole first pass. `update` then gets the statistics of both, as a pair."""
        raise NotImplementedError

    def log_base(self, block: Block) -> Array:
        """The part of each row's log-density that no parameter touches. A fit sums it only once."""
        return jnp.zeros_like(block.weights)

    def width(self, layout: Layout) -> int:
        """About how many numbers a pass holds per row, which sizes the blocks."""
        return int(np.prod(layout.shape)) + (layout.covariates or 0)

    # The data

    def adapted(self, layout: Layout) -> "Model":
        """This model, set up for such data. Raises a ValueError if it cannot take them."""
        if layout.labels:
            raise ValueError(f"labels are for mixtures, not for {type(self).__name__}.")
        return self

    def readable(self, block: Block) -> Array:
        """Which cells of `block.x` the model can fit."""
        return jnp.isfinite(block.x)

    def needs(self, column: int) -> str:
        """What a column must hold, as an error message puts it."""
        return f"{type(self).__name__} needs finite values"

    def explain_failure(self, sample: Block, names: list[str]) -> str | None:
        """Why no maximum exists, if a concrete sample of the rows shows it. `names` describe the columns."""
        return None

    def sample_size(self, layout: Layout) -> int:
        """How many rows it takes to choose among starts."""
        return 4096

    # Starts

    @property
    def pilots(self) -> "tuple[Model, ...]":
        """Simpler models, fitted first, that starts and the default prior build on."""
        return ()

    def with_pilots(self, fits: tuple[PyTree, ...], sample: Rows) -> "Model":
        return self

    def template(self, sample: Rows, key: Array) -> PyTree:
        """Any params in the data's units: the `like` of `bind` and `placed`, and the gaps of a partial `init`."""
        return self.initial(sample, key, jnp.int32(0))

    def aligned(self, params: PyTree, prior: Any) -> PyTree:
        """A start, relabelled to suit a prior that tells its parts apart."""
        return params

    def pilot_fit(self, sample: Rows, key: Array) -> Step:
        """A rough maximum-likelihood fit of the sample, for when this model is another's pilot."""

        def improve(_: Array, step: Step) -> Step:
            return as_step(self.update(step.params, self.e_step(step.params, sample), None))

        return jax.lax.fori_loop(0, self.rough_steps, improve, as_step(self.template(sample, key)))

    @property
    def rough_steps(self) -> int:
        """How many plain steps make a pilot's fit good enough."""
        return 5

    # Priors

    def default_prior(self, sample: Rows, size: Size) -> Any:
        """What `prior="auto"` means, in the form that `update` and `penalty` take."""
        return None

    def bind(self, prior: Any, like: PyTree) -> Any:
        """A user's prior, in the form that `update` and `penalty` take. `like` is some value of `params`."""
        return prior

    def penalty(self, params: PyTree, summary: Summary, prior: Any) -> Array:
        """What a prior, never None, takes off the log-likelihood."""
        raise ValueError(f"{type(self).__name__} takes no prior: it does not define `penalty`.")

    # The chart in which steps are measured and extrapolated

    def difference(self, base: PyTree, params: PyTree) -> PyTree:
        """The tangent at `base` that leads to `params`."""
        return jax.tree.map(jnp.subtract, params, base)

    def displace(self, base: PyTree, tangent: PyTree) -> PyTree:
        return jax.tree.map(jnp.add, base, tangent)

    def lower(self, base: PyTree, tangent: PyTree) -> PyTree:
        """The tangent times the Fisher metric of one complete observation. The default takes it as 1."""
        return tangent

    def rounding(self, params: PyTree) -> Array:
        """The rounding error of one row's log-density."""
        dtype = ravel_pytree(params)[0].dtype
        return jnp.asarray(8 * jnp.finfo(dtype).eps, dtype)

    # Results

    def named(self, params: PyTree) -> dict[str, Array]:
        """The parameters as `Fit.params` shows them."""
        return params

    def placed(self, named: dict[str, Array], like: PyTree) -> PyTree:
        """The inverse of `named`."""
        return named

    def tidy(self, params: PyTree) -> PyTree:
        """The same distribution under the model's convention for order, sign and scale."""
        return params

    def is_symmetric(self, prior: Any) -> bool:
        """Whether `tidy` leaves the objective under this prior as it is."""
        return True

    def final_status(self, params: PyTree, status: Array) -> Array:
        """A last word on how the fit ended, for checks too costly to make at every step."""
        return status

    def describe(self, status: Status, params: PyTree) -> str | None:
        """The warning for a fit that ended like this, where the model can say more than the general one."""
        return None

    def free_parameters(self, params: PyTree) -> int:
        return ravel_pytree(self.difference(params, params))[0].size

    def scorer(self, params: PyTree, use: Callable[[Callable[[Block], Any]], Any], wanted: str) -> Any:
        """`use(score)`, where `score(block)` is the method named `wanted`. Override it to prepare only once."""
        return use(lambda block: getattr(self, wanted)(params, block))

    def impute(self, params: PyTree, block: Block) -> Array:
        """`block.x` with each missing cell replaced by its mean given the row's other cells."""
        return jnp.where(jnp.isnan(block.x), self.as_cells(self.expected_cells(params, block)), block.x)

    def expected_cells(self, params: PyTree, block: Block) -> Array:
        """Means given each row's observed cells, which a mixture averages, and `as_cells` turns into cells."""
        raise ValueError(f"{type(self).__name__} cannot impute missing cells.")

    def as_cells(self, expected: Array) -> Array:
        return expected

    def implied(self, params: PyTree) -> PyTree:
        """The `statistics` of one observation drawn from the model itself, on average."""
        raise ValueError(f"{type(self).__name__} cannot be fitted online. Give ig.fit a source of chunks instead.")

    def posterior(self, params: PyTree, block: Block) -> PyTree:
        """What the rows say of their latent variables, with the rows on the last axis."""
        raise ValueError(f"{type(self).__name__} has no latent variables, so no posterior.")

    def draw(self, key: Array, params: PyTree) -> Array:
        """One observation."""
        raise ValueError(f"{type(self).__name__} cannot draw observations.")

    def draws(self, key: Array, params: PyTree, count: int) -> Array:
        """`count` observations. Override it where drawing them together is faster."""
        return jax.vmap(lambda key: self.draw(key, params))(jax.random.split(key, count))

    # As a mixture's component. A "stack" is params with a leading axis over the components.

    def landmarks(self, params: PyTree, block: Block) -> Array:
        """Numbers, shape (any, rows), by which starts group the rows. `params` fits all of them."""
        return block.x

    def near(self, params: PyTree, row: Block) -> PyTree:
        """`params`, moved towards one row, as the point from which a component's first step is taken."""
        return params

    def smoothed(self, summaries: Summary, share: Array) -> Summary:
        """A start's groups with `share` of their total added to each, so that none is degenerate."""
        # Each is summed around its own group, so for Gaussians this adds the pooled covariance within groups.
        return jax.tree.map(lambda leaf: leaf + share * leaf.sum(0), summaries)

    def component_prior(self, params: PyTree, sample: Rows, strength: Array, unit: Array) -> Any:
        """The default prior of one component, around `params`, the fit of all the rows."""
        return None

    def with_form(self, stack: PyTree, use: Callable[[Form], Any], local: bool = False) -> Any:
        """`use(form)`, with the best form for this stack; with `local`, one that any stack is safe in."""

        def evaluate(block: Block) -> Evaluated:
            statistics = jax.vmap(lambda one, own: self.statistics(one, block._replace(weights=own)))
            return Evaluated(jax.vmap(lambda one: self.log_prob(one, block))(stack), partial(statistics, stack))

        return use(Form(evaluate))

    def update_stack(self, stack: PyTree, summaries: Summary, priors: Any) -> Step:
        return jax.vmap(lambda *own: as_step(self.update(*own)))(stack, summaries, priors)

    def draws_from(self, key: Array, stack: PyTree, labels: Array) -> Array:
        """One observation from each labelled component."""
        chosen = jax.tree.map(lambda leaf: leaf[labels], stack)
        return jax.vmap(self.draw)(jax.random.split(key, len(labels)), chosen)

    def stack_rounding(self, stack: PyTree) -> Array:
        return jax.vmap(self.rounding)(stack).max()

    def constrained(self, shared: tuple[Any, ...], frozen: dict[str, Any], components: int) -> "Model":
        """This model with an `update_stack` that ties the `shared` parameters and holds the `frozen` ones."""
        raise ValueError(f"{type(self).__name__} cannot share or freeze parameters.")

    def conformed(self, stack: PyTree, weights: Array) -> PyTree:
        """The nearest stack that meets the constraints."""
        return stack

    def stack_parameters(self, params: PyTree, components: int) -> int:
        return components * self.free_parameters(params)


def as_step(update: Any) -> Step:
    params, status = update if isinstance(update, Step) else Step(update)
    return Step(params, jnp.asarray(status, jnp.int32))
