"""How far two sets of judgements agree."""

import numpy as np


def rank_correlation(first: np.ndarray, second: np.ndarray, stratum: np.ndarray) -> float:
    """Of ranks within each stratum, so that easy and hard prompts do not pass for agreement. NaN if flat."""
    from scipy import stats  # which takes half a second to import

    ranks = np.zeros((2, len(stratum)))
    order = np.argsort(stratum, kind="stable")
    for own in np.split(order, np.flatnonzero(np.diff(stratum[order])) + 1) if len(order) else ():
        ranks[:, own] = (stats.rankdata([first[own], second[own]], axis=1) - 0.5) / len(own) - 0.5
    scale = np.sqrt(np.prod((ranks**2).sum(axis=1)))
    return float(ranks[0] @ ranks[1] / scale) if scale > 1e-12 else np.nan


def kappa(first: np.ndarray, second: np.ndarray, *, quadratic: bool) -> float:
    """Cohen's kappa of two rows of integer codes. NaN if chance alone would give full agreement."""
    values, codes = np.unique(np.concatenate([first, second]), return_inverse=True)
    seen = np.zeros((len(values), len(values)))
    np.add.at(seen, (codes[: len(first)], codes[len(first) :]), 1)
    distance = (values[:, None] - values) ** 2 if quadratic else values[:, None] != values
    chance = (distance * np.outer(seen.sum(axis=1), seen.sum(axis=0))).sum() / max(1, len(first))
    return float(1 - (distance * seen).sum() / chance) if chance else np.nan
