"""Absorbing, against sparse and dense least squares on the dummies themselves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from semipar import ConvergenceError
from semipar.effects import Effect, FixedEffects, effects_at, schur


def effect(name, labels, slope=None):
    distinct, codes = np.unique(labels, return_inverse=True)
    return Effect(name + "x" * (slope is not None), name, codes, len(distinct), slope)


def dummies(effects):
    columns = [
        np.eye(e.count)[e.codes] * (1 if e.slope is None else e.slope[:, None]) for e in effects
    ]
    return np.hstack([np.ones((len(effects[0].codes), 1)), *columns])


def workers(generator, kind, count=300, firms=90, years=4):
    worker, year = np.divmod(np.arange(count * years), years)
    home = generator.integers(firms, size=count)[worker]
    moves = {
        "random": generator.integers(firms, size=len(year)),
        "nearby": (generator.uniform(size=len(year)) < 0.3) * generator.choice([-1, 1], len(year)),
        "disconnected": (generator.uniform(size=len(year)) < 0.04) * 1,
    }[kind]
    return worker, (home + moves) % firms, year


@pytest.mark.parametrize("dense_levels", [1500, 0])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("terms", ["w", "wf", "wfy", "wfs", "fys", "s", "wfi"])
@pytest.mark.parametrize("kind", ["random", "nearby", "disconnected"])
def test_equals_dummies(generator, monkeypatch, kind, terms, weighted, dense_levels):
    monkeypatch.setattr(schur, "_DENSE_LEVELS", dense_levels)
    worker, firm, year = workers(generator, kind)
    made = {
        "w": effect("worker", worker),
        "f": effect("firm", firm),
        "y": effect("year", year),
        "s": effect("firm", firm, 2000.0 + year),
        "i": effect("industry", firm // 9),
    }
    effects, size = [made[term] for term in terms], len(year)
    weights = generator.uniform(0.2, 3, size) if weighted else None
    root = np.sqrt(weights) if weighted else np.ones(size)
    columns = np.column_stack(
        [generator.standard_normal(size) + 1e4, np.sin(worker + 0.0), np.sin(firm) + year]
    )
    left, values, _ = np.linalg.svd(dummies(effects) * root[:, None], full_matrices=False)
    span = left[:, values > 1e-11 * values[0]]
    centred = (columns - columns.mean(axis=0)).T * root
    absorbed = FixedEffects(effects, weights)
    assert_allclose(
        absorbed.residualise(columns.T * root), centred - centred @ span @ span.T, atol=1e-6
    )
    if dense_levels or "s" not in terms:
        assert absorbed.rank == span.shape[1]
    assert absorbed.rank >= span.shape[1]
    fitted = effects_at(effects, absorbed.coefficients(columns[:, 0]))
    assert_allclose(columns[:, 0] - fitted, absorbed.within(columns)[:, 0], atol=1e-6)


@pytest.mark.parametrize(("reach", "converges"), [(300, True), (16, False)])
def test_steps_stand_in_for_costly_equations_only_where_they_converge(generator, reach, converges):
    worker = np.arange(180_000) // 15
    # Odd and even firms share no workers.
    firm = 2 * ((worker // 40 + generator.integers(reach, size=len(worker))) % 300) + worker % 2
    effects = [effect("worker", worker), effect("firm", firm)]
    weights, columns = generator.uniform(0.2, 3, len(firm)), generator.normal(size=(len(firm), 9))
    absorbed = FixedEffects(effects, weights)
    left = absorbed.within(columns)
    assert absorbed._schur._cost_in_steps > 100
    assert absorbed.rank == 12_000 + 600 - 2
    assert ("_dense_factor" not in vars(absorbed._schur)) == converges
    for each in effects:
        assert np.abs(np.bincount(each.codes, weights * left[:, 0])).max() < 1e-5
    assert len(absorbed._schur._dense_factor[1]) == 600 - 2
    assert_allclose(left, absorbed.within(columns), atol=1e-6)


def test_sparse_blocks(generator):
    worker, firm, _ = workers(generator, "random")
    absorbed = FixedEffects(
        [effect("worker", worker), effect("firm", firm)], generator.uniform(1, 2, len(firm))
    )
    block = generator.uniform(size=(len(firm), 3)) * (generator.uniform(size=(len(firm), 3)) < 0.3)
    assert_allclose(
        absorbed.project([sparse.csr_array(block)]).fitted(),
        absorbed.project([block]).fitted(),
        atol=1e-9,
    )


def chain(firms):
    """Each worker links a firm with the next, and nothing else does."""
    worker = np.repeat(np.arange(2 * firms), 2)
    return [effect("worker", worker), effect("firm", worker // 2 + np.arange(4 * firms) % 2)]


def test_long_chain_is_solved(generator):
    effects = chain(30_000)
    given = {e.name: generator.standard_normal(e.count) for e in effects}
    absorbed = FixedEffects(effects, None)
    assert np.abs(absorbed.within(effects_at(effects, given)[:, None])).max() < 1e-6
    assert absorbed.rank == 60_000 + 30_001 - 1


def test_not_converging_is_an_error(generator, monkeypatch):
    monkeypatch.setattr(schur, "_MOST_PRODUCTS", 0)
    monkeypatch.setattr(schur, "_MOST_STEPS", 50)
    with pytest.raises(ConvergenceError, match="very few rows link"):
        FixedEffects(chain(2000), None).within(generator.standard_normal((8000, 1)))
