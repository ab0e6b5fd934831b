"""A small fit of each kind of model. The files in `saved/` are a promise: later releases must still read them.

`python -m tests.fitting.saved_fits` writes those that are missing. To rewrite one, delete it first.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.scipy.special import gammaln

import infogeo as ig
from infogeo.models.student import StudentT
from tests.samples import BLOBS, quantiles

FOLDER = Path(__file__).parent / "saved"
F = ig.families


def own_gamma(psi=lambda theta: gammaln(theta[0] + 1) - (theta[0] + 1) * jnp.log(-theta[1]), **changes):
    settings = {"statistic": lambda x: jnp.stack([jnp.log(x), x])} | changes
    return ig.ExponentialFamily(psi, [1.0, -1.0], **settings)


class Case(NamedTuple):
    model: Any
    data: Any
    options: Any = None
    covariates: Any = None
    family: Any = None

    def fit(self):
        return ig.fit(self.model, self.data, covariates=self.covariates, **self.options or {})

    def scores(self, fit):
        return fit.log_prob(self.data[::40], covariates=None if self.covariates is None else self.covariates[::40])


_rng = np.random.default_rng(0)
_group = np.repeat([0, 1], 200)
_positive = np.exp(quantiles(200) / 2)
_design = pd.DataFrame({"one": 1.0, "x": BLOBS[:, 0], "arm": np.where(_group, "new", "old")})
_frame = pd.DataFrame(
    {
        "size": BLOBS[:, 1],
        "code": np.where(_rng.random(400) < 0.2 + 0.6 * _group, "10", "010"),
        "visits": _rng.poisson(2 + 3 * _group),
        "weight": np.where(np.arange(400) % 9, BLOBS[:, 0], np.nan),
    }
)
_signals = np.stack([_rng.laplace(size=400), _rng.choice([-1.0, 1], 400)], 1) @ [[1, 0.5, 0.2], [-0.3, 1, 0.8]]
_parabola = ig.Curved(F.Normal(), lambda u: {"mean": u[0], "variance": u[0] ** 2}, [1.0])
_bins = [ig.Interval(*ends) for ends in [(-np.inf, -1), (-1, 0), (0, 0.5), (0.5, np.inf)]]
_cells = np.column_stack([_group, np.minimum(_frame["visits"] // 2, 2), BLOBS[:, 0] > 0])

CASES = {
    "family": Case(F.Gamma(), _positive),
    "family-with-prior": Case(F.Gamma(), _positive, {"prior": ig.Prior(F.Gamma(), [1.0, -1.0], 2.0)}),
    "own-family": Case(own_gamma(), _positive, family=own_gamma()),
    "mixture": Case(ig.Mixture(F.MultivariateNormal(2), 2), BLOBS + 1e9),
    "tied-mixture": Case(ig.Mixture(F.MultivariateNormal(2), 2, shared="covariance"), BLOBS),
    "unlike-mixture": Case(ig.Mixture([F.Normal(), F.Gamma()]), BLOBS[:, 1]),
    "columns": Case(ig.Mixture(ig.Columns(), 2), _frame),
    "regression": Case(ig.Regression(F.Poisson()), _frame["visits"], covariates=_design),
    "regression-mixture": Case(
        ig.Mixture(ig.Regression(F.Normal()), 2), _frame["size"], covariates=_design[["one", "x"]]
    ),
    "student": Case(StudentT(), np.sinh(quantiles(200))),
    "curved": Case(_parabola, 2 + 2 * quantiles(200), family=_parabola),
    "coarsened": Case(ig.Coarsened(F.Normal(), _bins), np.digitize(quantiles(200), [-1, 0, 0.5])),
    "set-valued": Case(ig.SetValued(F.Normal(), [[1.0], [2, 6], ig.Interval(0, 3)]), np.arange(200) % 3),
    "log-linear": Case(ig.LogLinear((2, 3, 2), [(0, 1), (1, 2)]), _cells),
    "separation": Case(ig.SourceSeparation(2, 2), _signals + 0.2 * _rng.normal(size=(400, 3))),
}


def summary(case, fit):
    numbers = fit.params | {"scores": case.scores(fit), "bic": fit.bic}
    return {name: np.asarray(value).tolist() for name, value in numbers.items()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, case in CASES.items():
        if not (FOLDER / f"{name}.npz").exists():
            fit = case.fit()
            fit.save(FOLDER / f"{name}.npz")
            (FOLDER / f"{name}.json").write_text(json.dumps(summary(case, fit)) + "\n")
