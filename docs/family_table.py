"""Rewrite the table in families.md from the code: `python -m docs.family_table`."""

import inspect
import re
from pathlib import Path

from infogeo import families
from infogeo.families.naming import parameter_shapes

PAGE = Path(__file__).with_name("families.md")

# Any valid value for each argument that a family requires.
ARGUMENTS = {"d": 2, "trials": 2, "classes": 2, "size": 2, "shape": 2, "spins": 2}

# For the families whose docstring does not end in this line.
FORMULAS = {
    "Bernoulli": "ψ = log(1 + exp θ); T = x.",
    "Beta": "ψ = log B(θ₁ + 1, θ₂ + 1); T = (log x, log(1 − x)).",
    "Binomial": "ψ = trials · log(1 + exp θ); T = x.",
    "Categorical": "ψ = log(1 + Σ exp θᵢ); T = indicators of all classes but the last.",
    "Dirichlet": "ψ = Σ log Γ(θᵢ + 1) − log Γ(Σ (θᵢ + 1)); T = log x.",
    "Exponential": "ψ = −log(−θ); T = x.",
    "Gamma": "ψ = log Γ(θ₁ + 1) − (θ₁ + 1) log(−θ₂); T = (log x, x).",
    "MultivariateNormal": "ψ = ½ μᵀΣ⁻¹μ + ½ log det(2πΣ); T = (x, lower triangle of xxᵀ).",
    "Normal": "ψ = −θ₁²/(4θ₂) + ½ log(−π/θ₂); T = (x, x²).",
    "Poisson": "ψ = exp θ; T = x.",
}


def row(name: str) -> str:
    build = getattr(families, name)
    arguments = inspect.signature(build).parameters.values()
    family = build(**{a.name: ARGUMENTS[a.name] for a in arguments if a.default is a.empty})
    call = ", ".join(a.name if a.default is a.empty else f"{a.name}={a.default!r}" for a in arguments)
    formulas = FORMULAS.get(name) or build.__doc__.strip().splitlines()[-1].strip()
    psi, statistic = formulas.removeprefix("ψ = ").removesuffix(".").split("; T = ")
    names = ", ".join(f"`{parameter}`" for parameter in parameter_shapes(family))
    return f"| `{name}({call})` | {names} | {family.parameter_domain} | {family.support} | {statistic} | {psi} |\n"


def current_page() -> str:
    header = "| family | parameters | domain | support | T(x) | ψ(θ) |\n" + "|---" * 6 + "|\n"
    table = header + "".join(map(row, families.__all__))
    return re.sub(r"\| family \| parameters .*\n(\|.*\n)*", lambda _: table, PAGE.read_text("utf-8"), count=1)


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
