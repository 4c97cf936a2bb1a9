import dask
import pytest

from semipar.formula.partitioned import source, survey


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    """Few rows are at hand and parts are short, as on data that is far larger."""
    monkeypatch.setattr(survey, "GLANCE", 60)
    monkeypatch.setattr(source, "_MOST_ROWS", 500)
    with dask.config.set(scheduler="synchronous"):
        yield
