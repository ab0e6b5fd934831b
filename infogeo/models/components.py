"""The components of a mixture: copies of one model, or a list of different ones."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from infogeo.models.model import Evaluated, Form, Layout, Model, Step, Summary, as_step
from infogeo.models.rows import Block, Rows
from infogeo.numerics.module import Internal


class Components(Internal):
    """A "stack" holds every component's params, and likewise its statistics, tangent or prior."""

    count: int = eqx.field(static=True)

    @property
    def models(self) -> tuple[Model, ...]:
        """The distinct models."""
        raise NotImplementedError

    @property
    def pilots(self) -> tuple[Model, ...]:
        """For each distinct model, what fits it to all the rows."""
        return self.models

    def each(self, method: Callable[..., PyTree], *stacks: PyTree) -> PyTree:
        """The stack of `method(model, *its entries of the stacks)`."""
        raise NotImplementedError

    def gather(self, method: Callable[..., Array], *stacks: PyTree) -> Array:
        """As `each`, for results that are arrays of one shape, which it stacks."""
        raise NotImplementedError

    def split(self, tree: PyTree) -> PyTree:
        """Arrays with a leading axis over the components, as a stack."""
        raise NotImplementedError

    def spread(self, per_model: tuple[PyTree, ...]) -> PyTree:
        """One value per distinct model, as a stack."""
        raise NotImplementedError

    def adapted(self, layout: Layout) -> "Components":
        raise NotImplementedError

    def log_base(self, block: Block) -> Array:
        raise NotImplementedError

    def with_form(self, stack: PyTree, use: Callable[[Form], Any], local: bool = False) -> Any:
        raise NotImplementedError

    def update(self, stack: PyTree, summaries: Summary, priors: Any) -> Step:
        raise NotImplementedError

    def smoothed(self, summaries: Summary, share: Array) -> Summary:
        """Hard-assigned summaries with `share` of their total added to each, so that none is degenerate."""
        return summaries

    def named(self, stack: PyTree) -> dict[str, Array]:
        raise NotImplementedError

    def placed(self, named: dict[str, Array], like: PyTree, weights: Array) -> PyTree:
        raise NotImplementedError

    def rounding(self, stack: PyTree) -> Array:
        return self.gather(lambda model, one: model.rounding(one), stack).max()

    def free_parameters(self, stack: PyTree) -> int:
        raise NotImplementedError

    def landmarks(self, per_model: tuple[PyTree, ...], block: Block) -> Array:
        raise NotImplementedError

    def start_shares(self, members: Array) -> Array:
        """The responsibilities of the first m-step, given each row's group."""
        return members

    def draws(self, key: Array, stack: PyTree, labels: Array) -> Array:
        raise NotImplementedError


class Copies(Components):
    """Copies of one model. A stack is its params with a leading axis."""

    model: Model

    @property
    def models(self) -> tuple[Model, ...]:
        return (self.model,)

    def each(self, method: Callable[..., PyTree], *stacks: PyTree) -> PyTree:
        return jax.vmap(lambda *own: method(self.model, *own))(*stacks)

    def gather(self, method: Callable[..., Array], *stacks: PyTree) -> Array:
        return self.each(method, *stacks)

    def split(self, tree: PyTree) -> PyTree:
        return tree

    def spread(self, per_model: tuple[PyTree, ...]) -> PyTree:
        return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (self.count, *jnp.shape(leaf))), per_model[0])

    def adapted(self, layout: Layout) -> Components:
        model = self.model.adapted(layout)
        return self if model is self.model else Copies(self.count, model)

    def log_base(self, block: Block) -> Array:
        return self.model.log_base(block)

    def with_form(self, stack: PyTree, use: Callable[[Form], Any], local: bool = False) -> Any:
        return self.model.with_form(stack, use, local)

    def update(self, stack: PyTree, summaries: Summary, priors: Any) -> Step:
        return self.model.update_stack(stack, summaries, priors)

    def smoothed(self, summaries: Summary, share: Array) -> Summary:
        return self.model.smoothed(summaries, share)

    def named(self, stack: PyTree) -> dict[str, Array]:
        return jax.vmap(self.model.named)(stack)

    def placed(self, named: dict[str, Array], like: PyTree, weights: Array) -> PyTree:
        return self.model.conformed(jax.vmap(self.model.placed)(named, like), weights)

    def rounding(self, stack: PyTree) -> Array:
        return self.model.stack_rounding(stack)

    def free_parameters(self, stack: PyTree) -> int:
        return self.model.stack_parameters(jax.tree.map(lambda leaf: leaf[0], stack), self.count)

    def landmarks(self, per_model: tuple[PyTree, ...], block: Block) -> Array:
        return self.model.landmarks(per_model[0], block)

    def draws(self, key: Array, stack: PyTree, labels: Array) -> Array:
        return self.model.draws_from(key, stack, labels)


class Assorted(Components):
    """Different models. A stack is a tuple, and a parameter's name ends in its component's position."""

    members: tuple[Model, ...]

    @property
    def models(self) -> tuple[Model, ...]:
        return self.members

    @property
    def pilots(self) -> tuple[Model, ...]:
        return tuple(map(_OnItsSupport, self.members))

    def each(self, method: Callable[..., PyTree], *stacks: PyTree) -> PyTree:
        return tuple(method(*own) for own in zip(self.members, *stacks, strict=True))

    def gather(self, method: Callable[..., Array], *stacks: PyTree) -> Array:
        return jnp.stack(self.each(method, *stacks))

    def split(self, tree: PyTree) -> PyTree:
        return tuple(jax.tree.map(lambda leaf, index=index: leaf[index], tree) for index in range(self.count))

    def spread(self, per_model: tuple[PyTree, ...]) -> PyTree:
        return per_model

    def adapted(self, layout: Layout) -> Components:
        # A row outside one member's support is handed to it as missing.
        layout = layout._replace(gaps=max(layout.gaps, 1))
        return Assorted(self.count, tuple(member.adapted(layout) for member in self.members))

    def log_base(self, block: Block) -> Array:
        return jnp.zeros_like(block.weights)

    def with_form(self, stack: PyTree, use: Callable[[Form], Any], local: bool = False) -> Any:
        def evaluate(block: Block) -> Evaluated:
            def log_prob(model: Model, one: PyTree) -> Array:
                own, inside = within_support(model, block)
                return jnp.where(inside, model.log_prob(one, own) + model.log_base(own), -jnp.inf)

            def statistics(model: Model, one: PyTree, weights: Array) -> PyTree:
                return model.statistics(one, within_support(model, block._replace(weights=weights))[0])

            return Evaluated(self.gather(log_prob, stack), lambda weights: self.each(statistics, stack, weights))

        return use(Form(evaluate))

    def update(self, stack: PyTree, summaries: Summary, priors: Any) -> Step:
        def step(model: Model, one: PyTree, count: Array, statistics: PyTree, prior: Any) -> Step:
            return as_step(model.update(one, Summary(0 * count, count, statistics), prior))

        steps = self.each(step, stack, summaries.weight, summaries.statistics, priors or (None,) * self.count)
        return Step(tuple(one.params for one in steps), jnp.stack([one.status for one in steps]))

    def named(self, stack: PyTree) -> dict[str, Array]:
        parts = self.each(lambda model, one: model.named(one), stack)
        return {f"{name}_{position}": part[name] for position, part in enumerate(parts) for name in part}

    def placed(self, named: dict[str, Array], like: PyTree, weights: Array) -> PyTree:
        def own(model: Model, one: PyTree, position: int) -> PyTree:
            return model.placed({name: named[f"{name}_{position}"] for name in model.named(one)}, one)

        return self.each(own, like, range(self.count))

    def free_parameters(self, stack: PyTree) -> int:
        return sum(self.each(lambda model, one: model.free_parameters(one), stack))

    def landmarks(self, per_model: tuple[PyTree, ...], block: Block) -> Array:
        return block.x

    def start_shares(self, members: Array) -> Array:
        return members + 0.02  # unlike models cannot pool their summaries, so every row counts a little

    def draws(self, key: Array, stack: PyTree, labels: Array) -> Array:
        each = self.gather(lambda model, one: model.draws(key, one, len(labels)), stack)
        return each[labels, jnp.arange(len(labels))]


class _OnItsSupport(Model):
    """A pilot that fits a model to just the rows that it can read."""

    model: Model

    def template(self, sample: Rows, key: Array) -> PyTree:
        return self.model.template(sample, key)

    def summarise(self, params: PyTree, block: Block) -> Summary:
        return self.model.summarise(params, within_support(self.model, block)[0])

    def update(self, params: PyTree, summary: Summary, prior: Any) -> PyTree:
        return self.model.update(params, summary, prior)


def within_support(model: Model, block: Block) -> tuple[Block, Array]:
    """The block with the rows that the model cannot read blanked out, and which rows remain."""
    inside = model.readable(block).all(0)
    return block._replace(x=jnp.where(inside, block.x, jnp.nan), weights=block.weights * inside), inside
