from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NewType

import equinox as eqx
import jax
import numpy as np
import numpy.typing as npt
import pytest

from jaxbandit.core.annotations import allowed_types
from tests.helpers import Always

Rate = NewType("Rate", float)


def test_field_kinds_follow_annotations():
    class Fields(Always):
        number: float | None = 2
        size: int = 1e3
        name: str = "a"
        table: jax.Array = eqx.field(default_factory=lambda: np.ones(2))

    agent = Fields()
    assert (type(agent.number), agent.size, type(agent.size)) == (float, 1000, int)
    assert len(jax.tree.leaves(agent)) == 2


@pytest.mark.parametrize(
    "annotation, expected",
    [
        ("Rate | None", {float, type(None)}),
        ("Callable[[int, float], float]", {Callable}),
        ("Literal['float']", {Literal}),
        (npt.NDArray[np.float64], {np.ndarray}),
        ("tuple[float, ...]", {tuple}),
    ],
)
def test_what_an_annotation_allows(annotation, expected):
    class Owner:
        pass

    assert allowed_types(annotation, Owner) == expected
