"""Regression with the canonical link: the e-step sums a score and an information, and the m-step is Newton's."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from infogeo.families.exponential import ExponentialFamily
from infogeo.models.components import within_support
from infogeo.models.design import Design, explain_dependence, require_offset
from infogeo.models.family import FamilyModel
from infogeo.models.model import Layout, Model, Step, Summary
from infogeo.models.regression_landmarks import near_and_far, pulls
from infogeo.models.regression_priors import (
    Course,
    Effort,
    FadingLine,
    FirthLine,
    GivenPrior,
    Line,
    LinePrior,
    Sums,
)
from infogeo.models.regression_step import afresh, borrowed_course, conclude, is_costly, propose, yardstick
from infogeo.models.responses import Dispersed, NormalResponse, Response, response_of
from infogeo.models.rows import Block, Rows
from infogeo.numerics.fixed_point import select
from infogeo.numerics.linalg import invert
from infogeo.numerics.status import Status
from infogeo.priors.prior import Prior

MOST_COEFFICIENTS = 4096
_FIRST_CHANGE = 4.0  # of any row's predictor, in the step that starts a mixture's component
_START_PASSES = 8
_START_LENGTH = 0.1  # after a step this short, a fit of the sample is within its own sampling error


class Regression(Model):
    """A family whose natural parameter is linear in the covariates: θ = coefficientsᵀ·x + offset.

    `coefficients` has shape (covariates,) for a one-parameter family, and (covariates, dim) otherwise. For
    `Normal`, `Gamma` and `InverseGaussian` the predictor is the mean, 1/mean and 1/mean², and all rows share a
    `variance` or a `shape`, which is estimated by maximum likelihood.
    """

    family: ExponentialFamily
    gaps: bool = eqx.field(static=True, default=False, kw_only=True)
    shares_dispersion: bool = eqx.field(static=True, default=False, kw_only=True)

    def __check_init__(self):
        if not isinstance(self.family, ExponentialFamily):
            raise TypeError(f"Regression takes a family, such as ig.families.Bernoulli(), not {self.family!r}.")

    @property
    def response(self) -> Response:
        return response_of(self.family)

    # The data

    def adapted(self, layout: Layout) -> Model:
        super().adapted(layout)
        if not layout.covariates:
            raise ValueError("A Regression needs covariates, with a column of ones for an intercept.")
        if (size := layout.covariates * self.response.dim) > MOST_COEFFICIENTS:
            raise ValueError(f"A Regression takes at most {MOST_COEFFICIENTS} coefficients, but this has {size}.")
        family = FamilyModel(self.family).adapted(Layout(layout.shape)).family  # pyright: ignore
        return Regression(family, gaps=layout.gaps > 0, shares_dispersion=self.shares_dispersion)

    def readable(self, block: Block) -> Array:
        return FamilyModel(self.family).readable(block) & ~jnp.isnan(block.x)

    def needs(self, column: int) -> str:
        return self.family._support_of(column)

    def explain_failure(self, sample: Block, names: list[str]) -> str | None:
        return explain_dependence(sample, names[len(sample.x) :])

    def describe(self, status: Status, params: Line) -> str | None:
        return {
            Status.BOUNDARY: "The maximum does not exist, because of separation: the covariates predict some "
            "responses perfectly, so the likelihood is highest on the boundary, where a coefficient is infinite. "
            'prior="firth" gives a finite fit.',
            Status.UNBOUNDED: "The maximum does not exist: the covariates fit the responses exactly, or leave too "
            "few rows over, so the dispersion is 0.",
            Status.INFEASIBLE: "The fit failed: the covariates are linearly dependent, or the start puts a row's "
            "predictor outside the family's domain. Add an intercept, or give init.",
        }.get(status)

    def width(self, layout: Layout) -> int:
        dim = self.response.dim
        return (layout.covariates or 0) * dim * dim + self.family.columns

    def sample_size(self, layout: Layout) -> int:
        return max(4096, 400 * (layout.covariates or 0))

    # The e-step

    def _observe(self, block: Block) -> Array:
        # A mixture of unlike models blanks the rows outside this one's support, and gives them no weight.
        return self.response.observe(jnp.where(jnp.isnan(block.x), 1, block.x) if self.gaps else block.x)

    def _kernels(self, y: Array, predictor: Array) -> Array:
        return jax.vmap(self.response.kernel, -1)(y, predictor)

    def _curvatures(self, predictor: Array) -> Array:
        return jax.vmap(self.response.curvature, -1, -1)(predictor)

    def log_prob(self, params: Line, block: Block) -> Array:
        kernels = self._kernels(self._observe(block), params.design.predictor(params.coefficients, block))
        return jnp.exp(params.log_precision) * kernels + self.response.normalizer(params.log_precision)

    def log_base(self, block: Block) -> Array:
        return self.response.log_base(block.x)

    def _sums(self, params: Line, block: Block, effort: Effort) -> Sums:
        design, y, weights = params.design, self._observe(block), block.weights
        predictor = design.predictor(params.coefficients, block)
        kernels, residuals = jax.vmap(jax.value_and_grad(self.response.kernel, 1), -1, (0, -1))(y, predictor)
        found = -kernels @ weights, design.project(residuals * weights, block).reshape(-1)
        if effort == Effort.REUSE:
            return Sums(*found, None)  # pyright: ignore[reportArgumentType]
        curvatures = self._curvatures(predictor) * weights
        if effort == Effort.ROUGH:
            return Sums(*found, design.rough_gram(jax.lax.stop_gradient(curvatures[0, 0]), block))
        z, size = design.basis(block), params.coefficients.size
        weighted = z[:, None, None] * curvatures
        products = (weighted.reshape(-1, len(weights)) @ z.T).reshape(*weighted.shape[:3], len(z))
        return Sums(*found, products.swapaxes(2, 3).reshape(size, size))

    def statistics(self, params: Line, block: Block) -> Sums:
        return self._sums(params, block, Effort.SUM)

    def e_step(self, params: Line, rows: Rows) -> Summary:
        def sweep(effort: Effort) -> tuple[Array, Sums]:
            weight, sums = rows.total(lambda block: (block.weights.sum(), self._sums(params, block, effort)))
            reused = weight * params.course.information
            return weight, sums._replace(information=reused) if effort == Effort.REUSE else sums

        if is_costly(params):
            efforts, wanted = (
                [Effort.SUM, Effort.REUSE, Effort.ROUGH][: 2 + (self.response.dim == 1)],
                params.course.effort,
            )
            branch = (wanted != Effort.SUM).astype(jnp.int32) + (wanted == Effort.ROUGH)
            weight, sums = jax.lax.switch(branch, [functools.partial(sweep, effort) for effort in efforts])
        else:
            weight, sums = sweep(Effort.SUM)
        normalizer = self.response.normalizer(params.log_precision)
        return Summary(weight * normalizer - jnp.exp(params.log_precision) * sums.loss, weight, sums)

    def is_accelerated(self, prior: Any) -> bool:
        # Without a prior the step is Newton's own, which no extrapolation improves on.
        return prior is not None

    def revisits(self, prior: Any) -> bool:
        return isinstance(prior, FirthLine)

    def revisit(self, params: Line, summary: Summary, rows: Rows) -> Array:
        """The gradient of half the log-determinant of the information."""
        design, shape = params.design, params.coefficients.shape
        inverse = invert(summary.statistics.information).matrix.reshape(*shape, *shape)

        def on_block(block: Block) -> Array:
            z = design.basis(block)
            leverages = jnp.sum(jnp.einsum("iajb,jn->iabn", inverse, z) * z[:, None, None], 0) * block.weights / 2
            slopes = jax.grad(lambda predictor: jnp.sum(self._curvatures(predictor) * leverages))
            return design.project(slopes(design.predictor(params.coefficients, block)), block).reshape(-1)

        return rows.total(on_block)

    # The m-step

    def update(self, params: Line, summary: Summary, prior: LinePrior | None) -> Step:
        sums = summary.statistics
        if not isinstance(prior, FirthLine):
            return conclude(
                self.response, propose(self.response, params, summary.weight, sums, prior), summary.weight, prior
            )
        _require_alone(sums)
        sums, pull = sums
        sums = sums._replace(score=sums.score + jnp.nan_to_num(pull) * jnp.exp(-params.log_precision))
        proposal = propose(self.response, params, summary.weight, sums, prior)
        line, status = conclude(self.response, proposal, summary.weight, prior)
        return Step(afresh(line), status)

    def update_stack(self, stack: Line, summaries: Summary, priors: Any) -> Step:
        if not self.shares_dispersion:
            return super().update_stack(stack, summaries, priors)
        response, rows = self.response, summaries.weight
        proposals = jax.vmap(lambda *own: propose(response, *own))(stack, rows, summaries.statistics, priors)
        count, loss, rows = (jnp.full_like(own, own.sum()) for own in (proposals.weight, proposals.loss, rows))
        return jax.vmap(lambda *own: conclude(response, *own))(
            proposals._replace(weight=count, loss=loss), rows, priors
        )

    def constrained(self, shared: tuple[Any, ...], frozen: dict[str, Any], components: int) -> Model:
        name = self.response.dispersion
        if frozen or shared != (name,):
            can = f"share only `{name}`" if name else "share nothing"
            raise ValueError(f"{self.family.name} regressions can {can}, and freeze only `weights`.")
        return Regression(self.family, gaps=self.gaps, shares_dispersion=True)

    def conformed(self, stack: Line, weights: Array) -> Line:
        if not self.shares_dispersion:
            return stack
        return stack._replace(log_precision=jnp.full_like(weights, weights @ stack.log_precision / weights.sum()))

    def stack_parameters(self, params: Line, components: int) -> int:
        return components * self.free_parameters(params) - (components - 1) * self.shares_dispersion

    # Starts

    def template(self, sample: Rows, key: Array) -> Line:
        """The coefficients nearest to a fit without covariates."""
        block, response = jax.lax.stop_gradient(sample.flat()), self.response
        block = within_support(self, block)[0] if self.gaps else block
        design, y, shares = Design.of(block), self._observe(block), block.weights / block.weights.sum()
        null = jax.lax.stop_gradient(response.link(y @ shares, jnp.sum(shares > 0, dtype=shares.dtype)))
        offsets = jnp.zeros_like(shares)[None, None]
        if block.offset is not None:
            require_offset(block, response.dim)
            # Where the domain has an edge, one of the extremes keeps every row inside.
            ends = block.offset.min(1, keepdims=True), block.offset.max(1, keepdims=True)
            offsets = jnp.stack(jnp.broadcast_arrays(block.offset, *ends))
        options = jax.vmap(lambda offset: design.project((null[:, None] - offset) * shares, block))(offsets)
        losses = jax.vmap(lambda option: -self._kernels(y, design.predictor(option, block)) @ shares)(options)
        best = jnp.argmin(jnp.where(jnp.isnan(losses), jnp.inf, losses))
        zero = jnp.zeros((), shares.dtype)
        log_precision = zero
        if isinstance(response, Dispersed):
            log_precision = response.log_precision(jnp.where(losses[best] > 0, losses[best], 1))
        course = Course(zero, zero + float(jnp.finfo(jnp.float32).max), zero + 1, zero, zero)
        line = Line(
            options[best], log_precision, design, response.curvature(null), response.cancellation(null), course
        )
        return jax.lax.stop_gradient(line._replace(course=course._replace(information=yardstick(line))))

    def pilot_fit(self, sample: Rows, key: Array) -> Step:
        def improve(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            point, height, step, fraction, left = carry
            trial = select(
                fraction == 1, step.params, self.displace(point, fraction * self.difference(point, step.params))
            )
            summary = Model.e_step(self, trial, sample)
            better = summary.log_likelihood >= height
            moved = trial, summary.log_likelihood, self.update(trial, summary, None), jnp.ones_like(fraction)
            point, height, step, fraction = select(better, moved, (point, height, step, fraction / 4))
            return point, height, step, fraction, jnp.where(step.params.course.length < _START_LENGTH, 0, left - 1)

        start = self.template(sample, key)
        one = jnp.ones_like(start.log_precision)
        carry = start, -jnp.inf * one, Step(start, jnp.int32(0)), one, jnp.int32(_START_PASSES)
        point, _, (image, status), _, _ = jax.lax.while_loop(lambda carry: carry[-1] > 0, improve, carry)
        close = image.course.length < _START_LENGTH
        line = select(close, image, point._replace(course=image.course))
        return Step(line._replace(course=borrowed_course(line, close & (status == Status.CONVERGED))), status)

    @property
    def rough_steps(self) -> int:
        return 1

    def initial(self, sample: Rows, key: Array, attempt: Array) -> Line:
        # Where the domain has an edge, a fit of the sample could put other rows beyond it.
        return self.pilot_fit(sample, key).params if self.response.is_unbounded else self.template(sample, key)

    def aligned(self, params: Line, prior: Any) -> Line:
        return afresh(params) if isinstance(prior, FirthLine) else params

    def near(self, params: Line, row: Block) -> Line:
        """A constant predictor that suits the row, and a limit on the step from it, which no search will check."""
        response, design = self.response, params.design
        y = self._observe(row._replace(x=row.x[:, None]))[:, 0]
        own = response.link(y, jnp.ones((), y.dtype))
        usable = jnp.isfinite(response.kernel(y, own)) & (design.whitened_centre @ design.whitened_centre > 0.99)
        usable &= response.is_unbounded or row.offset is None
        constant = jnp.outer(design.whitened_centre, own - (0 if row.offset is None else design.mean_offset))
        coefficients = jnp.where(usable, constant, params.coefficients)
        if isinstance(response, NormalResponse):  # its step is exact from anywhere
            return params._replace(coefficients=coefficients)
        change = _FIRST_CHANGE if response.is_unbounded else 0.9 * jnp.linalg.norm(coefficients, axis=0).min()
        return params._replace(
            coefficients=coefficients, course=params.course._replace(reach=change / design.radius)
        )

    def smoothed(self, summaries: Summary, share: Array) -> Summary:
        pooled = super().smoothed(summaries, share)
        # A share of a steep line's residuals would swamp the others', and a normal's step needs no help.
        return summaries._replace(weight=pooled.weight) if isinstance(self.response, NormalResponse) else pooled

    def landmarks(self, params: Line, block: Block) -> Array:
        predictor, z = params.design.predictor(params.coefficients, block), params.design.basis(block)
        residuals = jax.vmap(jax.grad(self.response.kernel, 1), -1, -1)(self._observe(block), predictor)
        spreads = jnp.sqrt(jnp.diagonal(self._curvatures(predictor)).T)
        landmarks = near_and_far if isinstance(self.response, NormalResponse) else pulls
        return landmarks(jnp.nan_to_num(residuals / spreads), z, block.weights)

    # Priors

    def component_prior(self, params: Line, sample: Rows, strength: Array, unit: Array) -> LinePrior:
        return FadingLine.around(self.response, params, sample.flat(), strength, unit)

    def bind(self, prior: Any, like: Line) -> LinePrior:
        if isinstance(prior, str) and prior == "firth":
            return FirthLine()
        if not isinstance(prior, Prior):
            raise ValueError(f'prior must be "auto", "firth", None or an ig.Prior, not {prior!r}.')
        if prior.dim != like.coefficients.size:
            raise ValueError(
                f"A regression's prior is on its {like.coefficients.size} coefficients, but this one has "
                f"dimension {prior.dim}."
            )
        if prior.is_batch:
            raise ValueError("A regression's prior must have one reference, not a batch of them.")
        return GivenPrior(prior)

    def penalty(self, params: Line, summary: Summary, prior: LinePrior) -> Array:
        sums = summary.statistics[0] if isinstance(prior, FirthLine) else summary.statistics
        return prior.penalty(self.response, params, sums, summary.weight)

    # The chart: the coefficients in the design's basis, flat, and then any log-precision

    def difference(self, base: Line, params: Line) -> Array:
        tangent = (params.coefficients - base.coefficients).reshape(-1)
        return (
            jnp.append(tangent, params.log_precision - base.log_precision) if self.response.dispersion else tangent
        )

    def displace(self, base: Line, tangent: Array) -> Line:
        coefficients = base.coefficients + tangent[: base.coefficients.size].reshape(base.coefficients.shape)
        log_precision = base.log_precision + (tangent[-1] if self.response.dispersion else 0)
        return afresh(base._replace(coefficients=coefficients, log_precision=log_precision))

    def lower(self, base: Line, tangent: Array) -> Array:
        # While the information is vanishing its own lengths are too, and must not pass for convergence.
        metric = base.course.information + base.course.unsettled * yardstick(base)
        lowered, response = jnp.exp(base.log_precision) * metric @ tangent[: len(metric)], self.response
        if not isinstance(response, Dispersed):
            return lowered
        return jnp.append(lowered, response.precision_metric(base.log_precision) * tangent[-1])

    def rounding(self, params: Line) -> Array:
        widths = jnp.sqrt(jnp.exp(params.log_precision) * jnp.diagonal(params.null_curvature))
        own = jnp.finfo(widths.dtype).eps * (4 + params.cancellation + jnp.abs(params.log_precision))
        return own + widths @ params.design.rounding(params.coefficients)

    # Results

    def named(self, params: Line) -> dict[str, Array]:
        coefficients, name = params.given_coefficients, self.response.dispersion
        named = {"coefficients": coefficients[:, 0] if self.response.dim == 1 else coefficients}
        return named | ({name: jnp.exp(_SIGNS[name] * params.log_precision)} if name else {})

    def placed(self, named: dict[str, Array], like: Line) -> Line:
        name = self.response.dispersion
        coefficients = like.design.unwhitening.T @ named["coefficients"].reshape(like.coefficients.shape)
        log_precision = _SIGNS[name] * jnp.log(named[name]) if name else like.log_precision
        return like._replace(coefficients=coefficients, log_precision=log_precision)

    def expected_information(self, params: Line, rows: Rows) -> Array:
        summary, response = Model.e_step(self, params, rows), self.response
        information = jnp.exp(params.log_precision) * summary.statistics.information
        if not isinstance(response, Dispersed):
            return information
        own = summary.weight * response.precision_metric(params.log_precision)
        return jax.scipy.linalg.block_diag(information, own)

    def mean(self, params: Line, block: Block) -> Array:
        """The mean response of each row, with the rows last."""
        return jax.vmap(self.response.mean, -1, -1)(params.design.predictor(params.coefficients, block))


_SIGNS = {"variance": -1, "shape": 1}  # the power of the precision that each is


def _require_alone(statistics: Any) -> None:
    if isinstance(statistics, Sums):
        raise ValueError('prior="firth" is for a single regression. In a mixture, use "auto" or an ig.Prior.')
