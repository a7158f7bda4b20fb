"""A program written against a release keeps working."""

import json

import pytest
from numpy.testing import assert_allclose

from tests.release.program import RECORD, observe

THEN = json.loads(RECORD.read_text())
#: Arguments whose default is new, as CHANGELOG.md says, or that now have one.
CHANGED = {
    (name, argument): [argument, "POSITIONAL_OR_KEYWORD", default]
    for name, argument, default in [
        ("BayesianDiscriminant", "covariance", "'auto'"),
        ("report", "X", "None"),
        ("report", "y", "None"),
    ]
}


@pytest.fixture(scope="module")
def now():
    return observe()


def test_every_released_call_is_still_accepted(now):
    for name, before in THEN["signatures"].items():
        after = now["signatures"][name]
        before = [CHANGED.get((name, one[0]), one) for one in before]
        assert [one for one in before if one not in after] == [], name
        positional = [one for one in before if one[1] == "POSITIONAL_OR_KEYWORD"]
        assert after[: len(positional)] == positional, name
        assert all("_empty" not in one[2] for one in after if one not in before), name


def test_every_released_variable_keeps_its_dimensions(now):
    for name, layout in THEN["layouts"].items():
        assert {variable: now["layouts"][name].get(variable) for variable in layout} == layout


@pytest.mark.parametrize("part", ["attributes", "tables"])
def test_released_attributes_and_table_columns_remain(now, part):
    for name, before in THEN[part].items():
        assert set(before) <= set(now[part][name]), name
    assert set(THEN["learned"]) <= set(now["learned"])


def test_estimates_under_a_stated_prior_are_those_of_the_release(now):
    for name, before in THEN["estimates"].items():
        assert_allclose(now["estimates"][name], before, rtol=1e-8, atol=1e-10, err_msg=name)
