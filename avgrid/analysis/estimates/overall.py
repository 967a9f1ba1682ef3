"""A whole row's value, whose uncertainty comes from its people and from what they are crossed with."""

import numpy as np

from avgrid.analysis import layout
from avgrid.analysis.attributes import Labels
from avgrid.analysis.scores import Scores
from avgrid.stats import rates
from avgrid.stats.intervals import satterthwaite
from avgrid.stats.rates import Rates
from avgrid.tasks.metrics import Counts, Metric


class Everyone:
    """Speakers or subjects, and faces. A crossed table from elsewhere has its people in the faces' place."""

    def __init__(self, row: Scores, labels: Labels) -> None:
        people, face = layout.of_people(row, labels), row.index.get("face")
        self._row, self._has_faces, self.noun = row, labels.has_faces, people.noun
        self.person = face if face is not None and labels.unit_noun else people.unit  # of each cell
        unit, other = people.unit, face
        if face is not None and not labels.has_faces:
            unit, other, self.noun = face, people.unit, labels.unit_noun or people.noun
        self._unit, self._other = unit[row.scored], None if other is None else other[row.scored]

    def counts(self, metric: Metric) -> Counts:
        counts = self._row.counts(metric)
        return counts.evened(self.person[self._row.scored]) if metric.per_person else counts

    def sample(self, counts: Counts) -> Rates:
        """Over those of whom more could have been met: on a grid, as for its groups, the faces."""
        return rates.of_everyone(
            *counts, self._other if self._other is not None and self._has_faces else self._unit
        )

    def estimate(self, counts: Counts) -> tuple[Rates, np.ndarray]:
        """With its degrees of freedom. Two variances are added, which errs on the wide side."""
        people = rates.of_everyone(*counts, self._unit)
        if self._other is None:
            return people, people.freedom
        other = rates.of_everyone(*counts, self._other)
        freedom = satterthwaite(
            (people.variance, people.freedom), (other.variance, np.maximum(other.freedom, 1))
        )
        both = people._replace(
            variance=people.variance + other.variance,
            third=people.third + other.third,
            trials=people.trials / (np.maximum(other.units, 1) if self._has_faces else 1),
            tied=np.minimum(people.tied, other.tied),
        )
        return both, np.where(both.variance > 0, freedom, people.freedom)
