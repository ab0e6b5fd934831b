import json
import os
import subprocess
import sys
import zipfile
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import infogeo as ig
from infogeo.fitting.encoding import Decoder, Encoder
from tests.families.catalogue import CASES as CATALOGUE
from tests.fitting.saved_fits import CASES, FOLDER, own_gamma, summary
from tests.samples import BLOBS


@pytest.mark.parametrize("name", CASES)
def test_files_of_earlier_releases_still_load(name):
    case, expected = CASES[name], json.loads((FOLDER / f"{name}.json").read_text())
    found = summary(case, ig.load(FOLDER / f"{name}.npz", case.family))
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        assert_allclose(found[key], value, rtol=1e-10, err_msg=key)


def test_every_built_in_family_is_rebuilt_without_code():
    for name, entry in CATALOGUE.items():
        encoder = Encoder()
        description = json.loads(json.dumps(encoder.encode(entry.family)))
        arrays = {f"{index}.npy": array for index, array in enumerate(encoder.arrays)}
        rebuilt = Decoder(arrays, encoder.supplies).decode(description)
        assert repr(rebuilt) == repr(entry.family), name
        assert eqx.tree_equal(jax.tree.leaves(rebuilt), jax.tree.leaves(entry.family)), name
        assert not any(encoder.supplies) or type(entry.family).__name__ not in ig.families.__all__, name


def test_a_new_process_without_x64_gets_the_same_scores_and_categories(tmp_path):
    fit = CASES["mixture"].fit()
    fit.save(tmp_path / "far.npz")
    np.save(tmp_path / "rows.npy", BLOBS + 1e9)
    script = (
        "import numpy as np; import infogeo as ig;"
        "np.save('scores.npy', ig.load('far.npz').log_prob(np.load('rows.npy')));"
        f"print(ig.load({str(FOLDER / 'columns.npz')!r}).schema.categories)"
    )
    environment = os.environ | {"JAX_ENABLE_X64": "0", "PYTHONPATH": str(FOLDER.parents[2])}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.stdout.strip() == "{'code': ('010', '10')}", done.stderr
    assert_array_equal(np.load(tmp_path / "scores.npy"), fit.log_prob(BLOBS + 1e9))


def test_a_loaded_fit_goes_on_as_the_original_does(tmp_path):
    fit = CASES["mixture"].fit()
    fit.save(tmp_path / "fit.npz")
    loaded = ig.load(tmp_path / "fit.npz")
    assert loaded.status is ig.Status.CONVERGED and loaded.converged is True and loaded.source is None
    assert_array_equal(loaded.sample(jax.random.key(0), 3), fit.sample(jax.random.key(0), 3))
    updated = [ig.Online(one.model, init=one).update(BLOBS[::2] + 1e9).params for one in (fit, loaded)]
    assert eqx.tree_equal(*updated)
    assert ig.fit(loaded.model, BLOBS + 1e9, init=loaded).steps <= 2


@pytest.mark.parametrize(
    "wrong",
    [
        lambda: own_gamma(lambda theta: own_gamma().potential(theta) + 1e-3 * theta @ theta),
        lambda: own_gamma(statistic=lambda x: jnp.stack([jnp.log(x), 2 * x])),
        lambda: own_gamma(log_base=jnp.log),
        lambda: ig.ExponentialFamily(lambda theta: jnp.exp(theta).sum(), [0.0]),
        ig.families.Gamma,
    ],
    ids=["psi", "statistic", "base", "dimension", "built-in"],
)
def test_another_family_is_refused(wrong):
    with pytest.raises(ValueError, match="not the one that was saved"):
        ig.load(FOLDER / "own-family.npz", wrong())


def test_a_missing_family_is_asked_for():
    with pytest.raises(ValueError, match=r"family=…"):
        ig.load(FOLDER / "own-family.npz")


class Centre(NamedTuple):
    mean: jax.Array


class UnitNormal(ig.Model):
    def initial(self, sample, key, attempt):
        return Centre(sample.flat().x[0, 0])

    def log_prob(self, params, block):
        return -((block.x[0] - params.mean) ** 2) / 2

    def statistics(self, params, block):
        return block.x[0] @ block.weights

    def update(self, params, summary, prior):
        return Centre(summary.statistics / summary.weight)

    def named(self, params):
        return params._asdict()


def test_a_users_model_is_passed_back_and_checked(tmp_path):
    fit = ig.fit(UnitNormal(), BLOBS[:, 0])
    fit.save(tmp_path / "own.npz")
    assert_array_equal(ig.load(tmp_path / "own.npz", [UnitNormal(), Centre]).log_prob([1, 2]), fit.log_prob([1, 2]))
    with pytest.raises(ValueError, match="your own Centre"):
        ig.load(tmp_path / "own.npz", UnitNormal())
    edited = type(
        "UnitNormal", (UnitNormal,), {"log_prob": lambda _, params, block: -abs(block.x[0] - params.mean)}
    )
    with pytest.raises(ValueError, match="not the one that was saved"):
        ig.load(tmp_path / "own.npz", [edited(), Centre])


def test_a_cut_or_altered_file_is_an_error_or_unchanged(tmp_path):
    whole, path = (FOLDER / "family.npz").read_bytes(), tmp_path / "damaged.npz"
    for length in (0, 10, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="truncated or damaged"):
            ig.load(path)
    original = ig.load(FOLDER / "family.npz")
    for place in range(0, len(whole), 7):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        try:
            assert eqx.tree_equal(ig.load(path), original)
        except ValueError as error:
            assert "damaged" in str(error)


@pytest.mark.parametrize(
    "old, new, message",
    [
        ('"version": 1', '"version": 99', "version 99.*Upgrade"),
        ('"Gamma"', '"Lognormal"', "Lognormal.*does not know"),
    ],
)
def test_a_file_from_a_newer_release_is_refused(tmp_path, old, new, message):
    with zipfile.ZipFile(FOLDER / "family.npz") as source, zipfile.ZipFile(tmp_path / "new.npz", "w") as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(old.encode(), new.encode()))
    with pytest.raises(ValueError, match=message):
        ig.load(tmp_path / "new.npz")


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def disk_full(*_, **__):
        raise OSError("No space left on device")

    path, fit = tmp_path / "fit.npz", ig.load(FOLDER / "family.npz")
    fit.save(path)
    before = path.read_bytes()
    monkeypatch.setattr(np.lib.format, "write_array", disk_full)
    with pytest.raises(OSError):
        fit.save(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]
