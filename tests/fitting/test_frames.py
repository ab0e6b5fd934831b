import dataclasses
import io

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import infogeo as ig
from infogeo.fitting.frames import read_frames
from infogeo.sklearn import GLM, Mixture

F = ig.families
_rng, GROUP = np.random.default_rng(0), np.repeat([0, 1], 150)
CELLS = {
    "size": _rng.normal(6 * GROUP).tolist(),
    "visits": _rng.poisson(2 + 4 * GROUP).tolist(),
    "member": (_rng.random(300) < 0.2 + 0.5 * GROUP).tolist(),
    "colour": _rng.choice(["red", "green", "blue"], 300).tolist(),
    "height": _rng.normal(170 + 10 * GROUP, 5).tolist(),
}
for _cells in CELLS.values():
    for _row in _rng.choice(300, 15):
        _cells[_row] = None
FRAME = pd.DataFrame(CELLS).astype({"visits": "Int64", "member": "boolean"})


@pytest.fixture(scope="module")
def fit():
    return ig.fit(ig.Mixture(ig.Columns(), 2), FRAME)


def read(data, model=None, **extras):
    return read_frames(ig.Columns() if model is None else model, data, extras)


@pytest.mark.exhaustive
def test_families_are_inferred_shown_and_grouped(fit):
    assert list(fit.schema.families.values()) == ["Normal", "Poisson", "Bernoulli", "Categorical", "Normal"]
    assert fit.schema.categories == {"colour": ("blue", "green", "red")}
    assert fit.model.parts.model.family.families[0] == ig.Independent(F.Normal(), 2)


def test_the_table_labels_the_numbers_that_give_the_scores(fit):
    table = fit.table().set_index(["column", "parameter"]).drop(columns="family")
    for index, row in FRAME[:40].iterrows():
        terms = {
            "size": lambda x, p: stats.norm.pdf(x, p["mean"], np.sqrt(p["variance"])),
            "height": lambda x, p: stats.norm.pdf(x, p["mean"], np.sqrt(p["variance"])),
            "visits": lambda x, p: stats.poisson.pmf(x, p["rate"]),
            "member": lambda x, p: stats.bernoulli.pmf(x, p["probability"]),
            "colour": lambda x, p: p[f"probability[{x}]"],
        }
        factors = [terms[name](cell, table.loc[name].T) for name, cell in row.dropna().items()]
        density = np.prod(factors, 0) @ table.loc[("", "weights")]
        assert_allclose(fit.log_prob(FRAME.loc[[index]]), np.log(density), rtol=1e-10)


def test_any_rows_in_any_form_get_the_answers_of_the_whole_frame(fit):
    whole, others = fit.posterior(FRAME), (FRAME["colour"] != "green").to_numpy()
    assert_allclose(fit.posterior(FRAME[others]), whole[others])
    for data in (FRAME.iloc[:, ::-1].assign(extra="x"), pl.DataFrame(CELLS), pd.DataFrame(CELLS).to_numpy()):
        assert_allclose(fit.posterior(data), whole)
    assert_allclose(fit.posterior(FRAME.astype(object).to_numpy()), whole)


def test_polars_gives_the_same_fit_and_a_polars_table(fit):
    table = ig.fit(ig.Mixture(ig.Columns(), 2), pl.DataFrame(CELLS)).table()
    assert isinstance(table, pl.DataFrame)
    assert_allclose(table["component 1"], fit.table()["component 1"])


def test_draws_come_in_the_frames_order_of_columns(fit):
    draws = fit.sample(jax.random.key(0), 2000)
    assert_allclose(draws.mean(0), np.nanmean(FRAME.assign(colour=1).astype(float), 0), rtol=0.1)
    assert np.isfinite(fit.log_prob(draws)).all()


def test_chunks_of_frames_are_matched_to_the_first(fit):
    chunks = [FRAME[::2], FRAME[1::2].iloc[:, ::-1].reindex([*FRAME.index[1::2], -1])]
    streamed = ig.fit(ig.Mixture(ig.Columns(), 2), lambda: iter(chunks))
    assert streamed.schema == fit.schema and streamed.rows == len(FRAME)
    assert_allclose(streamed.log_prob(FRAME), fit.log_prob(FRAME), rtol=1e-6)


def test_families_and_categories_come_from_every_chunk():
    frame = pd.DataFrame({"n": [0, 1, 1, 7, 2, 3], "x": [1, 2, 3, 4, 5, 6.5], "c": [None, None, *"bbca"]})
    chunks = lambda: pd.read_csv(io.StringIO(frame.to_csv(index=False)), chunksize=2)  # noqa: E731
    assert read(chunks)[3] == read(frame)[3]
    regression = read(
        lambda: ({"data": one["n"], "covariates": one[["c"]]} for one in list(chunks())[1:]), F.Poisson()
    )
    assert regression[3].terms == ["c[a]", "c[b]", "c[c]"]


def test_a_summary_names_the_columns(fit):
    summary = dataclasses.replace(fit, source=None).summary()  # without the errors, which are slow to compile
    lines = dict(line.split("  ", 1) for line in summary.splitlines() if line.startswith("component"))
    table = fit.table().set_index(["column", "parameter"])["component 1"]
    for column, parameter in [("height", "mean"), ("colour", "probability[red]")]:
        shown = lines[f"component 1, {column}, {parameter}"].split()[0]
        assert_allclose(float(shown), table[column, parameter], rtol=1e-5)


@pytest.mark.parametrize("dtype", [object, "str", "category", "polars"])
def test_an_imputed_frame_holds_categories(fit, dtype):
    codes, gaps = fit.impute(FRAME.astype(object).to_numpy()), FRAME["colour"].isna().to_numpy()
    colours = np.array(fit.schema.categories["colour"])[codes[:, 3].astype(int)]
    for rows in (np.arange(300)[::-1], np.flatnonzero(gaps)):
        frame = FRAME.iloc[rows, ::-1].assign(other=1)
        frame = pl.DataFrame(CELLS)[rows] if dtype == "polars" else frame.astype({"colour": dtype})
        filled = fit.impute(frame)
        assert list(filled.columns) == list(frame.columns) and list(filled["colour"]) == list(colours[rows])
        assert_allclose(filled[["size", "visits", "member"]].to_numpy().astype(float), codes[rows, :3])
        assert dtype == "polars" or (filled.index.equals(frame.index) and filled["colour"].dtype.name != "float64")


def test_a_yes_or_no_is_imputed_as_the_likelier():
    answers = pd.Series(["yes", "no", "yes", None])
    assert ig.fit(F.Bernoulli(), answers).impute(answers).tolist() == ["yes", "no", "yes", "yes"]


def test_an_unseen_category_and_a_missing_column_are_named(fit):
    with pytest.raises(ValueError, match="'colour' holds 'pink' in row 0"):
        fit.posterior(FRAME.assign(colour="pink"))
    with pytest.raises(ValueError, match="missing.*'visits'"):
        fit.posterior(FRAME.drop(columns="visits"))
    with pytest.raises(ValueError, match="column 'visits' is -1"):
        fit.posterior(FRAME.assign(visits=-1))


def test_the_estimator_takes_the_same_frame(fit):
    model = Mixture(n_components=2).fit(FRAME)
    assert_allclose(model.predict_proba(FRAME.iloc[:, ::-1]), fit.posterior(FRAME))
    assert_allclose(model.bic(FRAME), fit.bic)


CLEAN = "x,n,c\n0.5,1,a\n1.5,4,b\n2.25,0,a\n1200.5,2,b\n"


@pytest.mark.parametrize("text", [CLEAN.replace(",a", ", a "), CLEAN.replace(",b\n", ",b \n", 1), CLEAN + ",,\n"])
def test_harmless_changes_to_a_csv_give_the_clean_numbers(text):
    (_, clean, _, schema), (_, x, extras, found) = (read(pd.read_csv(io.StringIO(one))) for one in (CLEAN, text))
    assert found == schema
    assert_array_equal(x[slice(None) if extras["weights"] is None else extras["weights"] > 0], clean)


@pytest.mark.parametrize(
    "column, message",
    [
        (["a", "A", "b"], "both 'A' and 'a'"),
        (["a", "a.", "b"], "both 'a' and 'a.'"),
        (["a", "\uff41", "b"], "both 'a' and"),
        (["0,5", "1,5", "0,5"], "numbers as text"),
        (["1", "2", "n.a."], "numbers as text, among them 'n.a.'"),
        (["$1,200", "$3", "$3"], "numbers as text"),
        (["1", "2", "1"], "numbers as text"),
        ([f"name {index}" for index in range(30)], "identifier"),
        (["a", "a", None], "constant"),
        ([None, None], "no values"),
        (pd.date_range("2020", periods=3), "dates"),
        ([[1], [2]], "holds lists"),
    ],
)
def test_a_doubtful_column_is_named(column, message):
    with pytest.raises((ValueError, TypeError), match=f"'odd'.*{message}"):
        read(pd.DataFrame({"odd": column}))


def test_a_line_above_the_header_is_noticed():
    with pytest.raises(ValueError, match="above a file's header.*'sep='"):
        read(pd.read_csv(io.StringIO("sep=,\nn,c,d\n1,a,u\n1,b,v\n")))
    with pytest.raises(ValueError, match="above a file's header.*'sep='"):
        read(pd.read_csv(io.StringIO("sep=,\nn,x,c,d\n1,1,a,u\n2,1,b,v\n")))


def test_declared_categories_keep_their_case_and_order():
    genotypes = pd.Categorical(["aa", "AA", "Aa"], ["aa", "Aa", "AA", "unused"])
    assert read(pd.DataFrame({"g": genotypes}))[3].categories == {"g": ("aa", "Aa", "AA")}
    assert_array_equal(read(pd.Series(genotypes), F.Categorical(4))[1].ravel(), [0, 2, 1])
    assert read(pd.DataFrame({"g": ["10", "010"]}))[3].categories == {"g": ("010", "10")}


def test_families_can_be_given_by_column():
    given = {("height", "size"): F.MultivariateNormal(2), "visits": F.Categorical}
    model, x, _, schema = read(FRAME, given)
    assert [column.name for column in schema.modelled] == ["visits", "member", "colour", "height", "size"]
    assert model.family.families[-1] == F.MultivariateNormal(2)
    assert_array_equal(schema.decode(x)[:, [0, 1, 4]], FRAME[["size", "visits", "height"]].astype(float))
    for wrong, message in [
        ({"colour": F.Normal()}, "'colour'.*number"),
        ({"color": F.Normal()}, "no column 'color'"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(FRAME, wrong)


def test_rows_of_no_weight_add_no_category():
    assert read(pd.DataFrame({"c": list("abz")}), weights=pd.Series([1, 2, 0]))[3].categories == {"c": ("a", "b")}


def test_weights_that_are_all_zero_are_blamed():
    with pytest.raises(ValueError, match="weights are all zero"):
        ig.fit(ig.Mixture(ig.Columns(), 2), FRAME, weights=np.zeros(len(FRAME)))


def test_weights_in_another_order_are_refused():
    with pytest.raises(ValueError, match="weights and data have the same index"):
        read(FRAME, weights=FRAME["visits"][::-1])


def test_labels_may_be_names():
    _, _, extras, schema = read(
        FRAME[:3], ig.Mixture(ig.Columns(rest=F.Categorical), 2), labels=pd.Series(["well", None, "ill"])
    )
    assert_array_equal(extras["labels"], [1, np.nan, 0])
    assert schema.labels.categories == ("ill", "well")


def test_categorical_covariates_become_indicators():
    complete = FRAME.dropna()
    means = complete.groupby("colour")["visits"].mean().to_numpy(float)
    fit = ig.fit(ig.Regression(F.Poisson()), complete["visits"], covariates=complete[["colour"]])
    assert fit.table()["parameter"].tolist() == [
        f"coefficients[colour[{name}]]" for name in ("blue", "green", "red")
    ]
    assert_allclose(np.exp(fit.params["coefficients"]), means, rtol=1e-7)

    padded = complete.reindex([*complete.index[::-1], 999])
    model = GLM(F.Poisson()).fit(padded[["colour"]], padded["visits"].to_numpy(float, na_value=np.nan))
    assert model.terms_ == ["colour[green]", "colour[red]"] and model.result_.rows == len(complete)
    assert_allclose([model.intercept_, *model.coef_], np.log(means / [1, means[0], means[0]]), atol=1e-7)
    assert_allclose(model.predict(pd.DataFrame({"colour": ["red"]})), means[2:], rtol=1e-7)
    with pytest.raises(ValueError, match="'colour' is missing in row"):
        GLM(F.Poisson()).fit(FRAME[["colour"]], FRAME["visits"].fillna(0))
