"""A start: whiten, unmix as if there were no noise, and fit each source's density on its own."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri

from infogeo.models.rows import Block, sorted_draws
from infogeo.models.separation.point import ABSENT, Densities, Point, Structure, conventional, padded
from infogeo.models.separation.spectrum import Spectrum

_ROTATION_STEPS = 60
_LINE_TRIES = 12
_LINE_STEPS = 25
_UNSPLIT = 6  # starts, one for each width of fan and each emphasis
_DENSITY_STEPS = 15


def _orthogonal(matrix: Array) -> Array:
    left, _, right = jnp.linalg.svd(matrix)
    return left @ right


def _rotation(z: Array, shares: Array, key: Array) -> Array:
    """Orthonormal columns along which white rows are far from Gaussian, by fixed-point steps.

    Each source blends an even contrast and an odd one, so peaked, flat and skewed sources all show.
    """

    def improve(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        unmixing, _, count = carry
        y = unmixing @ z
        even, bell = jnp.tanh(y), jnp.exp(-(y**2) / 2)
        scores = jnp.stack([even, (1 - y**2) * bell])
        slopes = jnp.stack([1 - even**2, y * (y**2 - 3) * bell]) @ shares
        # Each contrast's departure from its Gaussian value, over its variance there.
        blend = ((scores * y) @ shares - slopes) / jnp.array([[0.027], [0.26]], z.dtype)
        blend /= jnp.sqrt(jnp.linalg.norm(blend, axis=0) + 1e-6)
        pulled = (jnp.sum(blend[..., None] * scores, 0) * shares) @ z.T
        new = _orthogonal(pulled - jnp.sum(blend * slopes, 0)[:, None] * unmixing)
        return new, 1 - jnp.abs(jnp.sum(new * unmixing, 1)).min(), count + 1

    first = _orthogonal(jax.random.normal(key, (len(z), len(z)), z.dtype)), jnp.ones((), z.dtype), jnp.int32(0)
    return jax.lax.while_loop(lambda carry: (carry[1] > 1e-5) & (carry[2] < _ROTATION_STEPS), improve, first)[0].T


def _split(lines: Array, rays: Array, emphasis: Array, turn: Array, key: Array) -> Array:
    """The lines with the least used one given up, and two in the place of another, whose `turn` it is."""
    nearest = jnp.argmax(jnp.abs(lines @ rays), 0)
    order = jnp.argsort(-jax.ops.segment_sum(emphasis, nearest, len(lines)))
    parent, aside = order[turn % (len(lines) - 1)], 0.03 * jax.random.normal(key, lines.shape[1:], lines.dtype)
    lines = lines.at[order[-1]].set(lines[parent] + aside).at[parent].add(-aside)
    return lines / jnp.linalg.norm(lines, axis=1, keepdims=True)


def _lines(z: Array, shares: Array, count: int, key: Array, attempt: Array) -> Array:
    """More columns than dimensions: the lines through 0 that the largest rows lie along, as sparse sources do.

    Starts differ in how narrow a fan of rows a line answers to, which tells close lines apart, and in how much
    large rows count, which lets a weak one show. Later ones split a line, which may be two that no fan parts.
    """
    lengths = jnp.linalg.norm(z, axis=0)
    sharpness, power = 4 * 8 ** (attempt % 3), jnp.where(attempt % 2 == 0, 3, 1)
    rays, emphasis = z / jnp.maximum(lengths, 1e-6), shares * jnp.minimum(lengths, 3 * len(z) ** 0.5) ** power

    def improve(_: Array, lines: Array) -> Array:
        cosines = lines @ rays
        nearest = jnp.abs(cosines) == jnp.abs(cosines).max(0)
        lines = 1e-9 * lines + (nearest * emphasis * cosines ** (2 * sharpness - 1)) @ rays.T
        return lines / jnp.linalg.norm(lines, axis=1, keepdims=True)

    def tried(key: Array) -> tuple[Array, Array]:
        def seed(nearness: Array, key: Array) -> tuple[Array, Array]:
            line = rays[:, jax.random.choice(key, len(shares), p=emphasis * jnp.abs(1 - nearness) ** 2)]
            return jnp.maximum(nearness, (line @ rays) ** 2), line

        lines = jax.lax.scan(seed, jnp.zeros_like(shares), jax.random.split(key, count))[1]
        lines = jax.lax.fori_loop(0, _LINE_STEPS, improve, lines)
        return lines, jnp.max((lines @ rays) ** 2, 0) ** sharpness @ emphasis

    found, scores = jax.lax.map(tried, jax.random.split(key, _LINE_TRIES))
    lines = found[jnp.argmax(scores)]
    lines = jnp.where(attempt < _UNSPLIT, lines, _split(lines, rays, emphasis, attempt - _UNSPLIT, key)).T
    # Lengths at which the sources together have the covariance I, as nearly as they can.
    overlaps = (lines.T @ lines) ** 2 + 0.01 * jnp.eye(count, dtype=z.dtype)
    return lines * jnp.sqrt(jnp.maximum(jnp.linalg.solve(overlaps, jnp.ones(count, z.dtype)), 0.1 * len(z) / count))


def _density(y: Array, shares: Array, count: Array, blur: Array, most: int) -> tuple[Densities, Array]:
    """A mixture of `count` Gaussians for a standard y, of which `blur` is noise, and its log-likelihood.

    It is the better of a few EM steps from components that are nested, and from ones that lie side by side.
    """
    present = jnp.arange(most) < count
    places = jnp.where(present, (jnp.arange(most, dtype=y.dtype) + 0.5) / count, 0.5)
    draws = sorted_draws(y[None], shares)[0]
    log_weights = jnp.where(present, -jnp.log(count.astype(y.dtype)), ABSENT)
    nested = Densities(log_weights, draws[len(draws) // 2] + 0 * places, 2 * ndtri(places) - 0.5)
    apart = Densities(log_weights, draws[(places * len(draws)).astype(int)], 0 * places - jnp.log(2.0 * count))
    least = 1.05 * blur + 1e-3

    def improve(_: Array, carry: tuple[Densities, Array]) -> tuple[Densities, Array]:
        log_weights, means, log_variances = (table[:, None] for table in carry[0])
        joint = log_weights - (log_variances + (y - means) ** 2 * jnp.exp(-log_variances)) / 2
        masses = jnp.exp(joint - joint.max(0))
        log_likelihood = (joint.max(0) + jnp.log(masses.sum(0))) @ shares
        sums = masses @ (jnp.stack([jnp.ones_like(y), y, y**2]) * shares / masses.sum(0)).T
        # A small share of a standard normal keeps every component alive.
        weights, means = sums[:, 0] + 1e-5, sums[:, 1] / (sums[:, 0] + 1e-5)
        variances = jnp.maximum((sums[:, 2] + 1e-5) / weights - means**2, least)
        return Densities(jnp.where(present, jnp.log(weights), ABSENT), means, jnp.log(variances)), log_likelihood

    def fitted(first: Densities) -> tuple[Densities, Array]:
        return jax.lax.fori_loop(0, _DENSITY_STEPS, improve, (first, jnp.zeros((), y.dtype)))

    firsts = jax.tree.map(lambda *tables: jnp.stack(tables).astype(y.dtype), nested, apart)
    found, scores = jax.lax.map(fitted, firsts)
    best = Densities(*(table[jnp.argmax(scores)] for table in found))
    return best._replace(log_variances=jnp.log(best.variances - blur)), scores.max()


def _assemble(columns: Array, densities: Densities, spectrum: Spectrum, structure: Structure) -> Point:
    """The point whose mixing has these columns among the whitened rows, less the noise's share of the power."""
    signal = jnp.maximum(spectrum.powers - 1, spectrum.powers / 20)
    mixing = jnp.sqrt(spectrum.noise)[:, None] * (spectrum.axes * jnp.sqrt(signal)) @ columns
    noise = structure.noise.from_covariance(jnp.diag(spectrum.noise))
    point = Point.of(mixing, jnp.zeros_like(spectrum.noise), noise, padded(densities, structure.present))
    return point._replace(densities=point.held(structure).densities)


def plain_start(spectrum: Spectrum, structure: Structure) -> Point:
    """Principal components, with nested densities."""
    size, sources, dtype = len(spectrum.powers), structure.sources, spectrum.powers.dtype
    cosines = np.cos(np.pi / sources * np.outer(np.arange(size), np.arange(sources) + 0.5))
    columns = np.eye(size) if size == sources else cosines / np.linalg.norm(cosines, axis=1, keepdims=True)
    zeros = jnp.zeros(structure.present.shape, dtype)
    densities = Densities(zeros, zeros, zeros + jnp.arange(zeros.shape[1], dtype=dtype))
    return _assemble(jnp.asarray(columns, dtype), densities, spectrum, structure)


def unmixed_start(spectrum: Spectrum, structure: Structure, sample: Block, key: Array, attempt: Array) -> Point:
    shares, counts = sample.weights / sample.weights.sum(), np.array(structure.components)
    x = jnp.where(shares > 0, spectrum.frame.measure(sample.x), 0)
    z = (spectrum.axes / jnp.sqrt(spectrum.powers)).T @ (x / jnp.sqrt(spectrum.noise)[:, None])
    # The signs of the axes are arbitrary, and must not steer the start.
    signs = jnp.where(z**3 @ shares < 0, -1, 1).astype(z.dtype)[:, None]
    square = len(z) == structure.sources
    columns = signs * (
        _rotation(signs * z, shares, key) if square else _lines(signs * z, shares, len(counts), key, attempt)
    )
    lengths = jnp.linalg.norm(columns, axis=0)
    y = (columns / lengths).T @ z
    blurs = jnp.minimum((1 / spectrum.powers) @ (columns / lengths) ** 2 + jnp.maximum(1 - lengths**2, 0), 0.9)

    def densities(y: Array, counts: np.ndarray, blurs: Array) -> tuple[Densities, Array]:
        def one(own: tuple[Array, Array, Array]) -> tuple[Densities, Array]:
            return _density(own[0], shares, own[1], own[2], max(structure.components))

        return jax.lax.map(one, (y, jnp.asarray(counts, jnp.int32), blurs))

    if counts.min() < counts.max():
        # The sources that gain most from more components take the places that have them.
        fewest, most = (
            densities(y, np.full_like(counts, count), blurs)[1] for count in (counts.min(), counts.max())
        )
        order = jnp.argsort(most - fewest)[np.argsort(np.argsort(counts, kind="stable"))]
        columns, y, blurs = columns[:, order], y[order], blurs[order]
    point = _assemble(columns, densities(y, counts, blurs)[0], spectrum, structure)
    # The factorised step takes the sources in turn. In the order of the result, a refit from it changes nothing.
    return point.reordered(conventional(point, structure, spectrum.frame.scale)[1])
