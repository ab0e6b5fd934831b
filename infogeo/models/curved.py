"""A curved family as a model: the e-step is its family's, and the m-step projects on the submanifold."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from infogeo.families.exponential import ExponentialFamily
from infogeo.families.frame import Frame
from infogeo.geometry import descent
from infogeo.geometry.embedded import Embedded
from infogeo.geometry.pointwise import poison
from infogeo.geometry.submanifolds import Curved
from infogeo.models.family import FamilyModel
from infogeo.models.model import Layout, Model, Step, Summary
from infogeo.models.placed import Placed, raw_frame, recentred
from infogeo.models.pseudo import Fading
from infogeo.models.rows import Block, Rows
from infogeo.numerics.module import Module
from infogeo.numerics.status import Status
from infogeo.priors.prior import Prior

_WARNINGS = {
    Status.STALLED: "The fit has not converged: no step raises the likelihood, as happens when it is highest at an "
    "edge of the coordinates' range.",
    Status.INFEASIBLE: "The fit failed: the data have probability 0 at the start.",
}


class _Within(Module):
    """A manifold's embedding, as θ within a frame."""

    manifold: Curved
    frame: Frame

    def __call__(self, u: Array) -> Array:
        return self.manifold.ambient._move_natural(self.manifold._embed(u), self.frame.inverse())[0]


class CurvedModel(Model):
    """Its params are the coordinates u, and its statistics Σ weight · T in a frame at the mean of that point."""

    manifold: Curved
    gaps: int = eqx.field(static=True, default=0, kw_only=True)

    def __check_init__(self) -> None:
        if not isinstance(self.manifold.ambient, ExponentialFamily):
            raise TypeError("Only a submanifold of an exponential family can be fitted to data.")
        if self.manifold.dim == 0:
            raise ValueError("The submanifold is a single point, so there is nothing to fit.")

    @property
    def family(self) -> ExponentialFamily:
        return self.manifold.ambient

    @property
    def _full(self) -> FamilyModel:
        return FamilyModel(self.family, self.gaps)

    def _frame(self, u: Array) -> Frame:
        eta = self.family._to_expectation(self.manifold._embed(jax.lax.stop_gradient(u)))
        return recentred(self.family, raw_frame(self.family, u.dtype), eta)[0]

    def _around(self, u: Array) -> Embedded:
        """The manifold as seen in the frame of u, where the mean's distance from 0 cancels in no square."""
        if not self.family._movable.any():
            return self.manifold
        return Embedded(self.family, _Within(self.manifold, self._frame(u)), self.manifold.example)

    def _unchecked(self, u: Array) -> Placed:
        return Placed.at(self.family, self._frame(u), self._around(u)._embed(u))

    def _contains(self, u: Array) -> Array:
        return self._around(u)._contains(jax.lax.stop_gradient(u))

    def _point(self, u: Array) -> Placed:
        return Placed.at(self.family, self._frame(u), poison(self._around(u)._embed(u), self._contains(u)))

    # The data

    def adapted(self, layout: Layout) -> Model:
        family = self._full.adapted(layout).family  # type: ignore
        return CurvedModel(eqx.tree_at(lambda manifold: manifold.ambient, self.manifold, family), gaps=layout.gaps)

    def readable(self, block: Block) -> Array:
        return self._full.readable(block)

    def needs(self, column: int) -> str:
        return self._full.needs(column)

    def width(self, layout: Layout) -> int:
        return self._full.width(layout)

    def log_base(self, block: Block) -> Array:
        return self._full.log_base(block)

    # The two steps

    def log_prob(self, params: Array, block: Block) -> Array:
        return self._full.log_prob(self._point(params), block)

    def statistics(self, params: Array, block: Block) -> Array:
        return self._full.statistics(self._point(params), block)

    def _fitness(self, theta: Array, summary: Summary) -> Array:
        """The log-likelihood that the summary gives θ, up to a constant."""
        return theta @ summary.statistics - summary.weight * self.family._psi(theta)

    def _loss(self, manifold: Embedded, summary: Summary, prior: Any) -> descent.Loss:
        def loss(u: Array) -> Array:
            cost = 0 if prior is None else self.penalty(u, summary, prior)
            fitness = self._fitness(manifold._embed(u), summary)
            return (cost - fitness) / jnp.where(summary.weight > 0, summary.weight, 1)

        return loss

    def update(self, params: Array, summary: Summary, prior: Any) -> Step:
        manifold = self._around(params)
        found = descent.step_from(manifold, self._loss(manifold, summary, prior), params, self._blur(params))
        return Step(found.image, found.verdict)

    # Starts

    def template(self, sample: Rows, key: Array) -> Array:
        return jnp.asarray(self.manifold.example, sample.block(0).weights.dtype)

    @property
    def _searches(self) -> int:
        """The example's frame may blur the data, so a start is sought again in the frame of the first find."""
        return 1 + bool(self.family._movable.any())

    def initial(self, sample: Rows, key: Array, attempt: Array) -> Array:
        example = self.template(sample, key)

        def search(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            anchor, best = carry
            manifold = self._around(anchor)
            loss = self._loss(manifold, self.e_step(anchor, sample), None)
            root = descent.lowest(manifold, loss, None, self.rounding(example))
            # A limit of the family is a poor start for a fit that has a prior.
            return root.value, jnp.where(root.converged, root.value, best)

        def projected() -> Array:
            return jax.lax.fori_loop(0, self._searches, search, (example, example))[1]

        def random() -> Array:
            draws = jax.random.normal(key, (1, len(example) + 1), example.dtype)
            return descent.scattered(self._around(example), draws[:, 1:], 4 * draws[:, 0])[0]

        return jax.lax.cond(attempt == 0, projected, random)

    def pilot_fit(self, sample: Rows, key: Array) -> Step:
        return Step(self.initial(sample, key, jnp.int32(0)), jnp.int32(Status.CONVERGED))

    def landmarks(self, params: Array, block: Block) -> Array:
        return self._full.landmarks(self._point(params), block)

    # Priors: one on the submanifold is kept as it is, and one on the whole family is bound by that

    def bind(self, prior: Any, like: Array) -> Any:
        if not isinstance(prior, Prior):
            raise ValueError(f'The prior of a curved family must be "auto", None or an ig.Prior, not {prior!r}.')
        if not isinstance(prior.family, Curved):
            return self._full.bind(prior, self._point(like))
        if prior.dim != self.manifold.dim or type(prior.family.ambient) is not type(self.family):
            raise ValueError("The prior is on another curved family than the one that is being fitted.")
        if prior._penalty(like).ndim:
            raise ValueError("The prior on a curved family must have one reference, or ig.References.")
        return prior

    def _outcomes(self, sample: Rows) -> Block | None:
        """Observed values, whose resolution sets the default prior's floor. None if nothing can collapse."""
        return sample.flat()

    def component_prior(self, params: Array, sample: Rows, strength: Array, unit: Array) -> Any:
        whole, outcomes = self._point(params), self._outcomes(sample)
        if self.family._movable.any():
            whole = Placed.from_params(self.family, whole.params(self.family), whole.frame)
        return None if outcomes is None else Fading.around(self.family, whole, outcomes, strength, unit)

    def penalty(self, params: Array, summary: Summary, prior: Any) -> Array:
        if isinstance(prior, Prior):
            return prior._penalty(params)
        return self._full.penalty(self._unchecked(params), summary, prior)

    # The chart is the coordinates themselves

    def lower(self, base: Array, tangent: Array) -> Array:
        return self._around(base)._metric_product(base, tangent)

    def _blur(self, u: Array) -> Array:
        """The Fisher length of the rounding of θ before it is moved into the frame."""
        u = jax.lax.stop_gradient(u)
        raw, theta = self.manifold._embed(u), self._around(u)._embed(u)
        error = jnp.finfo(u.dtype).eps * (raw - theta)
        return jnp.sqrt(jnp.abs(error @ self.family._metric_product(theta, error)))

    def rounding(self, params: Array) -> Array:
        return descent.Coordinates(self._around(params), self._blur(params)).rounding(params)

    # Results

    def expected_information(self, params: Array, rows: Rows) -> Array:
        """The Fisher information in the coordinates, summed over the rows."""
        if self.gaps:
            raise ValueError('With missing cells the expected information is not known. Use "observed".')
        return rows.total(lambda block: block.weights.sum()) * self._information(params)

    def _information(self, params: Array) -> Array:
        return self._around(params)._metric(params)

    def named(self, params: Array) -> dict[str, Array]:
        return {"coordinates": params}

    def placed(self, named: dict[str, Array], like: Array) -> Array:
        return poison(named["coordinates"], self._contains(named["coordinates"]))

    def describe(self, status: Status, params: Array) -> str | None:
        return _WARNINGS.get(status)

    def expected_cells(self, params: Array, block: Block) -> Array:
        return self._full.expected_cells(self._point(params), block)

    def as_cells(self, expected: Array) -> Array:
        return self._full.as_cells(expected)

    def draw(self, key: Array, params: Array) -> Array:
        return self._full.draw(key, self._point(params))
