"""One value, as people type it."""

import io
import unicodedata

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import accuracy_score

import pymc_decide as pdc
from pymc_decide import BayesianDiscriminant, BayesianLogistic, evaluate, roc, validate
from tests.simulation import mixed

X, y = mixed(labels=("bénin", "malin"))
X["ward"] = X["ward"].replace("east", "école")
SAME = {
    "spaces": lambda text: f" {text}\u00a0",
    "decomposed": lambda text: unicodedata.normalize("NFD", text),
    "full width": lambda text: text.replace("n", "\uff4e"),
}
each_form = pytest.mark.parametrize("respell", SAME.values(), ids=SAME)


def fit(X, y):
    return BayesianDiscriminant("shared", random_state=0).fit(X, y)


def partly(values, respell):
    return [respell(one) if i % 3 else one for i, one in enumerate(values)]


@pytest.mark.parametrize("respell", [*SAME.values(), str.title, str.upper])
@pytest.mark.parametrize("kind", [BayesianDiscriminant, BayesianLogistic])
def test_a_new_row_gets_the_only_level_that_fits(kind, respell):
    model = kind(random_state=0).fit(X, y)
    assert_allclose(
        model.predict_proba(X.assign(ward=partly(X["ward"], respell))), model.predict_proba(X)
    )


@each_form
def test_spaces_and_unicode_forms_are_one_value_in_training(respell):
    model, clean = fit(X.assign(ward=partly(X["ward"], respell)), partly(y, respell)), fit(X, y)
    assert model.classes_.tolist() == ["bénin", "malin"]
    assert_allclose(model.predict_proba(X), clean.predict_proba(X))
    assert model.score(X, partly(y, respell)) == np.mean(clean.predict(X) == y)


@each_form
def test_they_are_one_value_in_groups_and_subgroups(respell):
    groups = [f"né{i // 2}" for i in range(len(y))]
    one, other = (
        roc(X["x1"], y, positive="malin", groups=g, by=by, draws=50)
        for g, by in [(groups, X["ward"]), (partly(groups, respell), partly(X["ward"], respell))]
    )
    assert one.identical(other)


def test_a_loss_may_keep_the_spaces_that_the_labels_came_with():
    padded = [f" {label}" for label in y]
    loss = pdc.Loss.binary(false_positive=1, false_negative=3, positive=" malin", negative=" bénin")
    new, truth = mixed(labels=(" bénin", " malin"), seed=1)
    result = evaluate(fit(X[["x1"]], padded).classify(new), truth, loss, positive=" malin", draws=2)
    assert result.attrs["positive"] == " malin"
    assert evaluate(fit(X[["x1"]], y).classify(new), truth, loss, positive="malin", draws=2).equals(
        result.assign_coords(label=["bénin", "malin"], action=result["action"])
    )


def test_labels_that_all_have_spaces_still_suit_scikit_learns_metrics():
    padded = np.array([f" {label}" for label in y])
    assert accuracy_score(padded, fit(X, padded).predict(X)) == fit(X, y).score(X, y)


def test_a_declared_level_is_not_taken_for_another():
    genes = pd.CategoricalDtype(["Aa", "aa", "Bb"])
    model = fit(X.assign(gene=pd.Categorical(["Aa", "Bb"] * 40, dtype=genes)), y)
    with pytest.warns(pdc.DataWarning, match="'aa', which training never had"):
        model.predict(X.assign(gene=pd.Categorical(["aa"] * 80, dtype=genes)))


@pytest.mark.parametrize(
    "request_",
    [
        lambda odd: fit(X, odd),
        lambda odd: fit(X.assign(gene=odd), y),
        lambda odd: roc(X["x1"], odd, positive="Aa", draws=2),
        lambda odd: roc(X["x1"], y, positive="malin", by=odd, draws=2),
        lambda odd: roc(X["x1"], y, positive="malin", groups=odd, draws=2),
        lambda odd: validate(BayesianDiscriminant("shared"), X, odd, repeats=1),
        lambda odd: (
            BayesianDiscriminant().partial_fit(X[::2], odd[::2]).partial_fit(X[1::2], odd[1::2])
        ),
    ],
)
def test_letter_case_is_an_error_unless_the_type_is_categorical(request_):
    odd = pd.Series(["Aa", "aa"] * 40)
    with pytest.raises(ValueError, match=r"'Aa', 'aa'.*category"):
        request_(odd)
    request_(odd.astype("category"))


def test_a_spelling_that_fits_two_levels_is_not_guessed():
    model = fit(X.assign(gene=pd.Categorical(["Aa", "aa"] * 40)), y)
    assert np.isfinite(model.predict_proba(X.assign(gene="aa "))).all()
    with pytest.raises(ValueError, match=r"'AA'.*'Aa', 'aa'"):
        model.predict(X.assign(gene="AA"))


@pytest.mark.parametrize("mark", [".", "?", "NA", " n/a", "-"])
def test_a_mark_among_the_labels_is_a_missing_label(mark):
    with pytest.raises(ValueError, match=r"2 missing labels.*row 78"):
        fit(X, [*y[:-2], mark, mark])


@pytest.mark.parametrize("pair", [("+", "-"), ("K", "Na"), ("none", "some"), ("alt", "null")])
def test_what_only_resembles_a_mark_is_a_label(pair):
    assert fit(X, np.repeat(pair, 40)).classes_.tolist() == list(pair)


@pytest.mark.parametrize(
    "form",
    ["{} kg/m2", "{} years old", "Friday, February {}, 2020", "BMI {}.5", "£{}k a year", "120/{}"],
)
def test_numbers_and_dates_in_words_are_no_levels(form):
    column = [form.format(10 + i % 18) for i in range(80)]
    with pytest.raises(ValueError, match=r"'odd' holds text.*numbers with a unit"):
        fit(X.assign(odd=column), y)


@pytest.mark.parametrize(
    "form",
    [
        "site {0}",
        "s{0}",
        "C{0}.1",
        "{0}0-{0}9",
        "[{0}0, {0}9]",
        "age {0}0-{0}9",
        "${0}0,000-${0}9,999",
    ],
)
def test_numbered_names_and_bands_are_levels(form):
    model = fit(X.assign(odd=[form.format(1 + i % 10) for i in range(80)]), y)
    assert model.idata_.posterior.sizes["level"] == 15


def test_a_row_number_that_gives_the_label_away_is_refused():
    table = pd.read_csv(io.StringIO(X.to_csv()))
    with pytest.raises(ValueError, match=r"'Unnamed: 0'.*gives the label away.*index_col=0"):
        fit(table, y)


def test_a_row_that_was_taken_for_the_header_is_not_lost():
    numbers = X[["x0", "x1"]].assign(x2=X["x1"] / 100).round(3)
    with pytest.raises(ValueError, match="header=None"):
        fit(pd.read_csv(io.StringIO(numbers.to_csv(index=False, header=False))), y[1:])


@pytest.mark.parametrize(
    "odd", ["west.", "we\tst", "<b>west</b>", "**west**", "\x1b[31mwest\x1b[0m"]
)
def test_pasted_marks_make_no_new_level(odd):
    table = X.assign(ward=X["ward"].mask(X.index == X.index[X["ward"] == "west"][0], odd))
    with pytest.raises(ValueError, match=r"'ward'.*'west'.*stray marks"):
        fit(table, y)
    assert_allclose(fit(X, y).predict_proba(table), fit(X, y).predict_proba(X))
