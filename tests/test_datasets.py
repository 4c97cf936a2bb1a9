"""The bundled data sets."""

import pandas as pd
import pytest

import semipar


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("wage1", 526),
        ("mroz", 753),
        ("hprice3", 321),
        ("wagepan", 4360),
        ("card", 3010),
        ("crime1", 2725),
        ("catholic", 7430),
    ],
)
def test_datasets(name, rows):
    assert isinstance(semipar.datasets.load(name), pd.DataFrame)
    assert len(semipar.datasets.load(name)) == rows
    assert str(rows) in semipar.datasets.describe(name)
