import numpy as np
import pytest
from scipy import stats

from avgrid.analysis.judged.scores import widened
from avgrid.report.sections.respond.pca import components
from avgrid.stats.agreement import kappa, rank_correlation
from avgrid.tasks.metrics import Counts


@pytest.mark.parametrize("groups", [2, 3])
def test_win_rates_of_voices_that_differ_by_chance_raise_few_false_alarms(groups):
    rng, voices, prompts, alarms = np.random.default_rng(0), 8, 20, []
    group = np.repeat(np.arange(groups), voices)
    for _ in range(400):
        quality = rng.normal(size=(groups, 1, voices)) + rng.normal(size=(groups, prompts, voices))
        deal = np.argsort(rng.random(quality.shape))
        panels = np.take_along_axis(quality, deal, 2)
        wins = (
            np.take_along_axis((panels[:, None] > panels).sum(axis=1), np.argsort(deal), 2)
            .sum(axis=1)
            .ravel()
        )
        plain = Counts(wins, np.full(len(wins), prompts * (groups - 1)))
        wider = widened(plain, group, np.ones(len(wins), bool), groups)
        assert np.bincount(group, wider.totals) == pytest.approx(np.bincount(group, wins))
        alarms.append([[counts.totals[group == side] for side in (0, 1)] for counts in (plain, wider)])
    first, second = np.moveaxis(alarms, 2, 0)
    uncorrected, corrected = (stats.ttest_ind(first, second, axis=-1, equal_var=False).pvalue <= 0.05).mean(
        axis=0
    )
    assert uncorrected > 0.12 and 0.01 < corrected <= 0.07


def test_rank_correlation_is_spearmans_within_a_stratum_and_blind_to_differences_between_them():
    first, second = np.random.default_rng(0).integers(1, 6, (2, 400))
    assert rank_correlation(first, second, np.zeros(400)) == pytest.approx(stats.spearmanr(first, second)[0])
    stratum = np.arange(400) % 8
    assert abs(rank_correlation(first + 10 * stratum, second + 10 * stratum, stratum)) < 0.1
    assert np.isnan(rank_correlation(first, np.ones(400), stratum))


def test_kappa_against_its_closed_forms():
    first, second = np.repeat([[1, 1], [1, 0], [0, 1], [0, 0]], [20, 5, 10, 15], axis=0).T
    assert kappa(first, second, quadratic=False) == pytest.approx((0.7 - 0.5) / (1 - 0.5))
    first, second = np.sort(np.random.default_rng(0).integers(1, 6, (2, 99)), axis=0)
    concordance = (
        2 * np.cov(first, second, ddof=0)[0, 1] / (first.var() + second.var() + (first - second).mean() ** 2)
    )
    assert kappa(first, second, quadratic=True) == pytest.approx(concordance)


def test_components_are_those_of_a_singular_value_decomposition_within_strata():
    rng = np.random.default_rng(0)
    half = rng.normal(size=(20, 6)) * np.arange(1, 7)
    vectors, stratum = np.vstack([half, -half]), np.tile(np.arange(4), 10)
    points, shares = components(vectors + 100 * rng.normal(size=(4, 6))[stratum], stratum)
    left, values, _ = np.linalg.svd(vectors, full_matrices=False)
    assert np.abs(points) == pytest.approx(np.abs(left * values)[:, :2])
    assert shares == pytest.approx(values[:2] ** 2 / (values**2).sum())
