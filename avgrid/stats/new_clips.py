"""What the choice of clips adds to a gap's variance: people + clips − their meetings (Clark, 1973)."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from avgrid.stats.intervals import satterthwaite
from avgrid.stats.items import of_pairs
from avgrid.stats.units import compact

_LEAST_CLIPS = 4.5  # effective ones. Fewer say too little of other clips
_LEAST_READERS = 1.5  # of the average clip. With fewer, new people already mean new clips
MOST_IMBALANCE = 2  # between two groups' clips, as a multiple of what dealing clips at random gives


class NewClips(NamedTuple):
    """Arrays with one entry a pair of groups."""

    variance: np.ndarray  # beyond that over people
    doubt: np.ndarray  # its term in Satterthwaite's denominator
    freedom: np.ndarray  # of the variance between clips
    shared: np.ndarray  # whether several people have the same clip
    different: np.ndarray  # whether the two groups have different clips, so that any gap may be the clips'
    known: np.ndarray  # whether there are clips enough to go by


def estimate(
    residuals: np.ndarray,
    weights: np.ndarray,
    unit: np.ndarray,
    clip: np.ndarray,
    group: np.ndarray,
    count: int,
    pairs: np.ndarray,
    inverse: np.ndarray | None,
    adjusted: bool,
) -> NewClips:
    """The first five arrays have one entry a cell.

    `inverse` is that of a fit of group + item, if any, and `adjusted` says whether its items are the clips.
    """
    clips, clip = compact(clip)
    place = group.astype(np.int64) * len(clips) + clip
    # A meeting is all of one unit's cells of one clip. A place is all of one group's.
    meetings, meeting = np.unique(place * (int(unit.max()) + 1) + unit, return_inverse=True)
    residuals, weights = np.bincount(meeting, residuals), np.bincount(meeting, weights)
    places, place = np.unique(meetings // (int(unit.max()) + 1), return_inverse=True)
    of_place, of_meeting = places // len(clips), places[place] // len(clips)
    weight, residual = np.bincount(place, weights), np.bincount(place, residuals)
    total = np.maximum(np.bincount(of_place, weight, count), 1e-30)

    def products(values: np.ndarray) -> np.ndarray:
        matrix = sparse.csr_array((values, (of_place, places % len(clips))), (count, len(clips)))
        return np.asarray((matrix @ matrix.T).toarray())

    def both(of_groups: np.ndarray) -> np.ndarray:
        return np.asarray(of_groups[pairs].sum(axis=1))

    readers = np.bincount(place)
    noise = (residuals - weights * (residual / np.maximum(weight, 1e-300))[place]) ** 2
    noise *= (readers / np.maximum(readers - 1, 1))[place]
    noise = np.bincount(of_meeting, np.where(readers[place] > 1, noise, residuals**2), count) / total**2
    moves = np.diag(1 / total) if inverse is None else inverse
    covariance = moves @ products(residual) @ moves.T

    share, (first, second) = weight / total[of_place], pairs.T
    overlap, at_random = products(share), both(np.bincount(of_meeting, weights**2, count) / total**2)
    different = (of_pairs(overlap)[first, second] > MOST_IMBALANCE * at_random) & (not adjusted)
    with np.errstate(divide="ignore", invalid="ignore"):
        own = 1 / np.diag(overlap)
        together = 4 / (both(np.diag(overlap)) + 2 * overlap[first, second])
        if adjusted:  # only the clips that both groups have bear on the gap
            together = np.nan_to_num(products(np.sqrt(share))[first, second] ** 2 / overlap[first, second])
        size = np.where(different, own[pairs].min(axis=1), together)
        by_clips = of_pairs(covariance)[first, second] * size / np.maximum(size - 1, 1)
        sides = [(1 / own[side], np.maximum(own[side] - 1, 1)) for side in (first, second)]
        freedom = np.where(different, satterthwaite(*sides), np.maximum(size - 1, 1))
    more = np.nan_to_num(np.maximum(by_clips - both(noise), 0))
    crowd = np.bincount(
        of_place, share * np.bincount(places % len(clips), readers)[places % len(clips)], count
    )
    shared = crowd[pairs].max(axis=1) >= _LEAST_READERS
    known = size >= np.where(different, 1.5, _LEAST_CLIPS)
    return NewClips(
        more, np.nan_to_num(more * by_clips / freedom), freedom, shared, different & shared, known
    )
