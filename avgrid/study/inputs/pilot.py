"""A pilot: a few people of each group. A larger pilot holds a smaller one, and the study holds all."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from avgrid import files
from avgrid.errors import InputError
from avgrid.models.base import grouped
from avgrid.stimuli.items import Face, Item
from avgrid.study import attributes, measured
from avgrid.study.groups import bin_of
from avgrid.study.materials import Materials
from avgrid.study.spec import Study


class Pilot(NamedTuple):
    per_group: int
    faces_only: bool

    @classmethod
    def of(cls, faces_per_group: int | None, units_per_group: int | None) -> "Pilot | None":
        if faces_per_group is not None and units_per_group is not None:
            raise InputError("give --units-per-group or --faces-per-group, and not both.")
        if units_per_group is not None:
            return cls(units_per_group, faces_only=False)
        return None if faces_per_group is None else cls(faces_per_group, faces_only=True)

    def cut(self, study: Study, materials: Materials, known: Sequence[str]) -> str:
        """Leave the chosen people in `materials`, and return the note that says so."""
        if self.faces_only and not (materials.faces and self.per_group >= 1):
            raise InputError(
                "--faces-per-group needs a study with faces, and a number of at least 1. "
                "For speakers or subjects, give --units-per-group."
            )
        if self.per_group < 1:
            raise InputError("--units-per-group needs a number of at least 1.")
        analysis, sizes = study.analysis, []

        def own(names: Iterable[str]) -> dict[str, str]:
            """What is measured has no say in who is chosen."""
            return {n: attributes.full_name(n, known) for n in names if not measured.is_measured(n, known)}

        compared = [*own(name for names in analysis.comparisons() for name in names).values()]
        within = [] if self.faces_only else [*own(analysis.within).values()]
        bins = {full: analysis.bins[name] for name, full in own(analysis.bins).items()}

        def choose(
            rows: Mapping[str, Face | Item], people: Mapping[str, str], rank: Mapping[str, str]
        ) -> set[str]:
            def group(row: str) -> tuple[str, ...]:
                labels = ((name, rows[row].attributes.get(name, "")) for name in (*compared, *within))
                return tuple(bin_of(label, bins[name]) if name in bins else label for name, label in labels)

            return {
                person
                for members in grouped(sorted(rows, key=rank.__getitem__), group)
                for person in list(dict.fromkeys(map(people.__getitem__, members)))[: self.per_group]
            }

        tables = {name.partition(".")[0] for name in compared}
        if materials.faces and (self.faces_only or tables != {"clip"}):
            faces = materials.faces
            rank = {name: files.digest([study.seed, face.image.sha256]) for name, face in faces.items()}
            chosen = choose(faces, {name: name for name in faces}, rank)
            materials.faces = {name: face for name, face in faces.items() if name in chosen}
            sizes.append((len(chosen), len(faces), "faces"))
        if not self.faces_only and (not materials.faces or "clip" in tables):
            items = materials.items
            kind, noun = ("sample", "subject") if materials.has_samples else ("clip", "speaker")
            named = {name: item.attributes.get(f"{kind}.{noun}") for name, item in items.items()}
            people = {name: person or f"\0{name}" for name, person in named.items()}
            rank = {name: files.digest([study.seed, person]) for name, person in people.items()}
            chosen = choose(items, people, rank)
            materials.items = {name: item for name, item in items.items() if people[name] in chosen}
            sizes.append((len(chosen), len({*people.values()}), f"{noun if any(named.values()) else kind}s"))
        told = [size for size in sizes if size[0] < size[1]] or sizes[:1]
        return f"This is a pilot of {' and '.join('{} of the {} {}'.format(*size) for size in told)}."
