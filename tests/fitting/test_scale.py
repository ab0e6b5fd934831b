"""The same fit wherever the rows lie, and whatever happens to the process."""

import _thread
import functools
import socket
import subprocess
import sys
import threading
from pathlib import Path

import jax
import numpy as np
import pytest

import infogeo as ig
from infogeo.fitting import layouts, sources
from infogeo.fitting.loop import Problem, over, step
from infogeo.fitting.sources import open_source
from infogeo.numerics.fixed_point import begin
from infogeo.numerics.precision import Precision
from tests.fitting import scale_cases
from tests.samples import BLOBS

MIXTURE, X = ig.Mixture(ig.families.MultivariateNormal(2), 2), scale_cases.cases()["mixture"][1]["data"]


@functools.cache
def on_one_device():
    return scale_cases.fit_all(lambda given: given)


def spawn(*arguments, **options):
    command = [sys.executable, "-m", "tests.fitting.scale_cases", *map(str, arguments)]
    return subprocess.Popen(command, cwd=Path(__file__).parents[2], **options)


def assert_matches_one_device(path):
    with np.load(path) as results:
        for name, truth in on_one_device().items():
            np.testing.assert_allclose(results[name], truth, atol=1e-9, rtol=0, err_msg=name)


@pytest.mark.exhaustive
def test_four_devices(tmp_path):
    assert spawn("on_four_devices", tmp_path / "out.npz").wait() == 0
    assert_matches_one_device(tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as results:
        np.testing.assert_allclose(
            results["explicit"], ig.fit(MIXTURE, X[:-1], tol=1e-11).params["covariance"], atol=1e-9
        )
        assert "all-reduce" in str(results["program"]) and "all-gather" not in str(results["program"])


def test_two_processes_with_unequal_shards(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    processes = [spawn("as_one_of_two_processes", tmp_path / f"{index}.npz", index, port) for index in (0, 1)]
    try:
        assert [process.wait(280) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    for index in (0, 1):
        assert_matches_one_device(tmp_path / f"{index}.npz")


class Sliceable:
    """What Zarr, HDF5 and Dask arrays have in common."""

    shape, dtype = X.shape, X.dtype

    def __getitem__(self, rows):
        assert isinstance(rows, slice)
        return X[rows]


def test_rows_out_of_core(tmp_path):
    np.save(tmp_path / "x.npy", X)
    chunks = np.split(X, [10, 10, 5000])
    weighted = [{"data": chunk, "weights": np.ones(len(chunk))} for chunk in chunks]
    for source in (np.load(tmp_path / "x.npy", mmap_mode="r"), Sliceable(), chunks, lambda: iter(chunks), weighted):
        fit = ig.fit(MIXTURE, source, tol=1e-11)
        np.testing.assert_allclose(fit.params["covariance"], on_one_device()["mixture"], atol=1e-9)


def test_rows_shared_among_threads(monkeypatch):
    monkeypatch.setattr(sources, "_THREAD_WORK", 2**12)
    monkeypatch.setattr(sources, "_HOST_WORK", 0)
    monkeypatch.setattr(sources, "default_device", lambda: layouts.default_device()._replace(workers=3))
    assert open_source(MIXTURE, X, {}).resident is None
    fit = ig.fit(MIXTURE, X, tol=1e-11)
    np.testing.assert_allclose(fit.params["covariance"], on_one_device()["mixture"], atol=1e-9)


def test_a_source_that_refills_one_buffer():
    def chunks():
        buffer = np.empty((1024, 2))
        for chunk in np.split(X[:8192], 8):
            buffer[:] = chunk
            yield buffer

    np.testing.assert_allclose(ig.fit(ig.families.MultivariateNormal(2), chunks).params["mean"], X[:8192].mean(0))


def test_a_source_that_changes_between_passes_is_refused():
    spent = iter(np.split(X, [3000, 6000]))
    with pytest.raises(ValueError, match="same rows on every pass"):
        ig.fit(MIXTURE, lambda: spent)


def test_the_layout_for_accelerators_gives_the_same_fit(monkeypatch):
    device, truth = layouts.default_device(), on_one_device()["mixture"]
    for module in ("sources", "scoring"):
        monkeypatch.setattr(
            f"infogeo.fitting.{module}.default_device", lambda: device._replace(compiled_steps=True)
        )
    assert open_source(MIXTURE, X, {}).resident is not None
    np.testing.assert_allclose(ig.fit(MIXTURE, X, tol=1e-11).params["covariance"], truth, atol=1e-9)


def every_model():
    codes = np.random.default_rng(0).integers(2, size=(500, 2))
    parabola = ig.Curved(ig.families.Normal(), lambda u: jax.numpy.stack([u[0], -(u[0] ** 2) / 2]), [1.0])
    return scale_cases.cases() | {
        "family": (ig.families.Gamma(), {"data": np.exp(X[:, 0])}, None),
        "student": (ig.StudentT(), {"data": X[:, 0]}, None),
        "curved": (parabola, {"data": X[:, 0]}, None),
        "log-linear": (ig.LogLinear((2, 2), [(0,), (1,)]), {"data": codes}, None),
    }


@pytest.mark.parametrize(
    "name", ["mixture", "regression", "separation", "family", "student", "curved", "log-linear"]
)
def test_a_step_lowers_for_cuda_with_no_callback_and_at_full_precision(name):
    model, given, _ = every_model()[name]
    given = {key: jax.numpy.asarray(array[:500], np.float32) for key, array in given.items()}
    traced = jax.jit(lambda given: ig.fit(model, **given)).trace(given)
    if name == "log-linear":  # before its first step, it asks the host once whether the maximum exists

        def one_step(fit):
            return step(Problem(fit.model, fit.prior, True), begin(fit.model, fit.state), over(fit.traced_rows))

        with Precision(np.dtype(np.float32), False, True).scope():
            traced = jax.jit(one_step).trace(traced.out_info)
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products and all("precision = [HIGHEST, HIGHEST]" in line for line in products)
    assert "callback" not in text


def test_a_fit_killed_in_the_middle_of_a_save_resumes_to_the_same_result(tmp_path):
    path = tmp_path / "fit.checkpoint"
    with spawn("hanging_in_the_third_save", path, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"saving\n"
        process.kill()
    assert path.exists()
    resumed, straight = scale_cases.slow_fit(path), scale_cases.slow_fit(None)
    np.testing.assert_array_equal(resumed.trace, straight.trace)
    np.testing.assert_array_equal(resumed.params["covariance"], straight.params["covariance"])
    with pytest.raises(ValueError, match="another fit"):
        ig.fit(MIXTURE, X[1:], checkpoint=path, accelerate=False)


def test_a_file_that_is_no_checkpoint_is_left_alone(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(ValueError, match="not a checkpoint"):
        ig.fit(MIXTURE, BLOBS, checkpoint=tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"


@pytest.mark.parametrize("x", [BLOBS, [X]], ids=["compiled chunks", "host steps"])
@pytest.mark.sampled(2)
def test_ctrl_c_ends_an_endless_fit_and_keeps_its_progress(x):
    truth = ig.fit(MIXTURE, x, init=ig.fit(MIXTURE, x))
    timer = threading.Timer(1.5, _thread.interrupt_main)
    timer.start()
    with pytest.raises(KeyboardInterrupt) as interruption:
        ig.fit(MIXTURE, x, init=truth, tol=0, max_steps=10**9)
    assert interruption.value.fit.steps > 0
    assert interruption.value.fit.log_likelihood == pytest.approx(truth.log_likelihood)


def test_the_progress_bar(capsys):
    ig.fit(MIXTURE, X, progress=True)
    assert "Fitting" in capsys.readouterr().err


def test_an_endless_stream_approaches_the_fit_of_all_its_rows():
    stream, exact = ig.Online(MIXTURE), ig.Online(ig.families.MultivariateNormal(2))
    for chunk in np.array_split(X, 30):
        fit, single = stream.update(chunk), exact.update(chunk)
    np.testing.assert_allclose(fit.params["covariance"], on_one_device()["mixture"], atol=0.06)
    np.testing.assert_allclose(single.params["covariance"], np.cov(X.T, bias=True), rtol=1e-10)


def test_a_stream_counts_a_familys_prior_once():
    stream = ig.Online(ig.families.Poisson(), ig.Prior(ig.families.Poisson(), {"rate": 9.0}, strength=5))
    rates = [stream.update([1, 0, 2]).params["rate"] for _ in range(4)]
    np.testing.assert_allclose(rates, [(45 + rows) / (5 + rows) for rows in (3, 6, 9, 12)], rtol=1e-9)


def test_empty_rows_do_not_count_in_a_stream():
    stream = ig.Online(ig.families.Poisson())
    fits = [stream.update(chunk) for chunk in ([1, np.nan, 3], [np.nan], [np.nan, np.nan, 8])]
    assert fits[-1].params["rate"] == pytest.approx(4) and stream.seen == 3


def test_other_row_counts_seeds_and_strengths_compile_nothing():
    def work(rows, number):
        family = ig.families.MultivariateNormal(2)
        prior = ig.Prior(family, {"mean": [0, number], "covariance": np.eye(2)}, strength=number)
        for given in (prior, "auto"):
            ig.fit(ig.Mixture(family, 2), X[:rows], prior=given, key=number, tol=1e-6 / number).posterior(
                X[: 100 * number]
            )

    compiles = []

    def count(event, *_, **__):
        compiles.extend([event] * ("backend_compile" in event))

    for rows in (300, 6000):
        work(rows, 1)
        jax.monitoring.register_event_duration_secs_listener(count)
        work(rows * 3 // 2, 2)
        jax.monitoring.unregister_event_duration_listener(count)
    assert not compiles
