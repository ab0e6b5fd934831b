"""Fits that the tests of scale repeat in other processes. Run as a script, it is one of those processes."""

import functools
import sys
import time

import jax
import numpy as np

import infogeo as ig
import tests.conftest  # noqa: F401  a spawned process must compile as the tests do, to match them to the last bit
from infogeo.fitting import loop
from infogeo.fitting.sources import open_source

ROWS = 9001


def cases():
    """name: (model, arguments of the fit, the parameter to compare)"""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, 2)) + 3 * rng.integers(2, size=(ROWS, 1))
    design = np.column_stack([np.ones(ROWS), x])
    outcome = rng.random(ROWS) < 1 / (1 + np.exp(1 - x[:, 0]))
    mixed = rng.laplace(size=(ROWS, 2)) @ rng.normal(size=(2, 3)) + 0.3 * rng.normal(size=(ROWS, 3))
    return {
        "mixture": (ig.Mixture(ig.families.MultivariateNormal(2), 2), {"data": x}, "covariance"),
        "regression": (
            ig.Regression(ig.families.Bernoulli()),
            {"data": outcome, "covariates": design},
            "coefficients",
        ),
        "separation": (ig.SourceSeparation(2, components=2), {"data": mixed}, "mixing"),
    }


def fit_all(place):
    return {
        name: np.asarray(ig.fit(model, **place(given), tol=1e-11).params[key])
        for name, (model, given, key) in cases().items()
    }


def on_four_devices(path):
    jax.config.update("jax_num_cpu_devices", 4)
    jax.config.update("jax_enable_x64", True)
    results = fit_all(lambda given: ig.shard_rows(**given))

    model, given, _ = cases()["mixture"]
    explicit = jax.NamedSharding(jax.make_mesh((4,), ("rows",)), jax.P("rows"))
    fit = ig.fit(model, jax.device_put(given["data"][:-1], explicit), tol=1e-11)
    rows = open_source(model, jax.device_put(given["data"][:-1], explicit), {}).resident
    step = jax.jit(lambda state, rows: loop.summarise(fit.model, fit.prior, state, loop.over(rows)))
    np.savez(
        path, explicit=fit.params["covariance"], program=step.lower(fit.state, rows).compile().as_text(), **results
    )


def as_one_of_two_processes(path, index, port):
    from jax._src import xla_bridge

    # Gloo would otherwise listen on every interface.
    client = xla_bridge.xla_client._xla
    client.make_gloo_tcp_collectives = functools.partial(client.make_gloo_tcp_collectives, hostname="127.0.0.1")
    jax.config.update("jax_enable_x64", True)
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, int(index), coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    own = [slice(0, 2000), slice(2000, None)][int(index)]
    np.savez(path, **fit_all(lambda given: ig.shard_rows(**{name: array[own] for name, array in given.items()})))


def slow_fit(checkpoint):
    model, given, _ = cases()["mixture"]
    return ig.fit(model, given["data"], tol=0, max_steps=400, accelerate=False, checkpoint=checkpoint)


def hanging_in_the_third_save(checkpoint):
    """Stops with the third checkpoint half written, and waits to be killed."""
    from infogeo.fitting import checkpoint as module

    module._OVERHEAD, savez, saves = np.inf, np.savez, []

    def half_save(file, *arrays, **named):
        savez(file, *arrays, **named)
        saves.append(file)
        if len(saves) == 3:
            file.truncate(file.tell() // 2)
            print("saving", flush=True)
            time.sleep(200)

    np.savez = half_save
    slow_fit(checkpoint)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
