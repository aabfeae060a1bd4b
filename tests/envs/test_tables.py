"""Tables as people have them."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_iris

from jaxbandit import envs

IRIS = load_iris(as_frame=True).frame
PEOPLE = pd.DataFrame(
    {
        "age": [20, 30, 40, 50],
        "job": ["cook", " cook", None, "nurse"],
        "smokes": [True, False, True, False],
        "postcode": pd.Categorical([1010, 9020, 1010, 1010], [1010, 5020, 9020]),
        "dose": pd.Categorical(["low", "high", "low", "low"], ["low", "none", "high"]),
    }
)


def test_text_categories_and_missing_ones():
    env = envs.Classification(PEOPLE, "dose")
    expected = [
        [20, 1, 0, 0, 1, 1, 0],
        [30, 1, 0, 0, 0, 0, 1],
        [40, 0, 0, 1, 1, 1, 0],
        [50, 0, 1, 0, 0, 1, 0],
    ]
    assert env.features.tolist() == expected and env.arm_names == ("low", "high")
    scaled = envs.Classification(PEOPLE, "dose", standardise=True, constant=True).features
    np.testing.assert_allclose(scaled[:, 0], np.array([-3, -1, 1, 3]) / 5**0.5)
    assert (scaled[:, 1:4] == env.features[:, 1:4]).all() and (scaled[:, -1] == 1).all()


def test_every_form_of_one_table_is_the_same():
    x, y = IRIS.drop(columns="target"), IRIS.target
    forms = [
        (IRIS, y),
        (IRIS, y.to_numpy()),
        (x, y.to_frame()),
        (sparse.csr_array(x.to_numpy()), y),
        (x.astype(str), y.to_numpy()[:, None]),
    ]
    assert {repr(envs.Classification(*form)) for form in forms} == {
        repr(envs.Classification(IRIS, "target"))
    }


@pytest.mark.parametrize(
    "column, values, message, way_out",
    [
        ("Id", np.arange(150) + 1, "row number", "drop"),
        ("Unnamed: 0", np.arange(150) * 3, "row number", "drop"),
        ("kind", IRIS.target.map("abc".__getitem__), "label under other names", "drop"),
        ("name", [f"flower {i}" for i in range(150)], "another text", "categories"),
        ("height", ["1,5", "2"] * 75, "'1,5', which is not a finite number", "categories"),
        ("height", [1.5, None] * 75, "missing value in row 1, column 'height'. Fill", "drop"),
        ("wet", ["yes", "Yes", "no"] * 50, "'Yes' and 'yes'", "categories"),
        ("day", pd.date_range("2020-01-01", periods=150), "holds times", "drop"),
        ("target", np.arange(150) % 50 * 0.37, "look like a measurement", "categories"),
    ],
)
def test_what_is_ambiguous_names_a_way_out(column, values, message, way_out):
    frame = IRIS.assign(**{column: values})
    with pytest.raises(ValueError, match=message):
        envs.Classification(frame, "target")
    assert len(envs.Classification(frame, "target", **{way_out: [column]}).features) == 150


def test_one_word_typed_in_two_ways_is_one_category_or_is_refused():
    def features(first):
        return envs.Classification(pd.DataFrame({"x": [first, "café", "bar"]}), [0, 1, 1]).features

    np.testing.assert_array_equal(features("cafe\u0301"), features("café"))
    for other in ("café.", "\uff43afé"):
        with pytest.raises(ValueError, match="Spell them alike"):
            features(other)
