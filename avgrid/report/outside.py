"""A table of transcripts from elsewhere, laid out as a run's cells are."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

import pyarrow as pa

from avgrid.engine.folder import StageRecord
from avgrid.errors import InputError, Problems, suggestion
from avgrid.report.scores import STATES, UNSCORED
from avgrid.study import attributes
from avgrid.study.analysis import Analysis
from avgrid.study.labels import merge_labels
from avgrid.study.spec import NO_VIDEO
from avgrid.study.tables import Row, Table, column_name, require, stream_table

CONDITIONS = ("model", "noise", "video")
ROLES = (*CONDITIONS, "status", "repeat", "speaker", "model_version")  # found by name, unless mapped
_MOST_CONDITIONS = 30  # a `video` column with more values holds files, not conditions
_BATCH_CELLS = 65_536
_CELLS = ("noise", "video", "face_id", "clip_id", "repeat", "status", "answer", "reference", "model_version")


@dataclass(frozen=True, kw_only=True)
class Columns:
    """Spelled as `column_name` spells them."""

    unit: str
    item: str | None
    reference: str
    hypotheses: Sequence[str]
    roles: Mapping[str, str]


class Outside:
    def __init__(self, path: str, columns: Columns, analysis: Analysis) -> None:
        for role in set(columns.roles) - set(ROLES):
            raise InputError(
                f"--column: '{role}' is no role that a column can have. {suggestion(role, ROLES)}"
            )
        self._columns = columns
        self._compared = [[*map(column_name, names)] for names in analysis.comparisons()]
        named = [*(name for names in self._compared for name in names), *map(column_name, analysis.bins)]
        # A condition under `within` already has rows of its own.
        within = [n for n in analysis.within if n not in CONDITIONS or n in named]
        self._attributes = list(dict.fromkeys([*named, *map(column_name, within)]))
        self.analysis = analysis.model_copy(update={"within": within})
        self._table, self._roles = self._read(path, [n for n in analysis.within if n not in within])
        self.notes = self._table.notes
        owners = self._owners() if columns.item else None
        self._places: list[tuple[str | None, str, int]] = []  # each row's face, clip and repeat
        self.tables = self._crossed(owners) if owners is not None else self._by_unit()
        problems = Problems()
        known = [name for table in self.tables.values() for name in table.column_names if "." in name]
        attributes.check(self.analysis, known, problems, path)
        problems.raise_any()

    @property
    def unit_noun(self) -> str:
        hints = {"face": "faces", "speaker": "speakers", "client": "speakers", "subject": "subjects"}
        return next((noun for hint, noun in hints.items() if hint in self._columns.unit), "units")

    def _read(self, path: str, conditions: list[str]) -> tuple[Table, dict[str, str]]:
        columns = self._columns
        own = [columns.unit, *filter(None, [columns.item]), columns.reference, *columns.hypotheses]
        if len(set(own[-1 - len(columns.hypotheses) :])) <= len(columns.hypotheses):
            raise InputError("--reference and each --hypothesis must name different columns.")
        required = list(dict.fromkeys([*own, *self._attributes, *columns.roles.values()]))
        required += [name for name in conditions if name not in columns.roles]
        with stream_table(path, required) as (table, rows):
            require(table, required)
            free = set(table.columns) - {*own, *self._attributes, *columns.roles.values()}
            roles = {role: role for role in ROLES if role in free} | dict(columns.roles)
            kept = {*required, *roles.values()}
            table.rows.extend(Row(row.number, {name: row.values[name] for name in kept}) for row in rows)
        for role, name in list(roles.items()):
            values, given = (
                {row.values[name] for row in table.rows},
                role in columns.roles or role in conditions,
            )
            if role == "status" and (unknown := sorted({v.lower() for v in values} - {"", *STATES})):
                text = (
                    f"{path}: '{unknown[0]}' in {name} is no status that avgrid knows ({', '.join(STATES)})"
                )
                if given or any(value.lower() in STATES for value in values):
                    raise InputError(f"{text}. Correct it, or rename the column.")
                table.notes.append(f"{text}, so that column is ignored and every row is scored.")
                del roles[role]
            elif (
                role in CONDITIONS[1:]
                and not given
                and len(values) > min(_MOST_CONDITIONS, len(table.rows) / 2)
            ):
                table.notes.append(f"{path}: {name} has too many values to be a condition, and is ignored.")
                del roles[role]
            elif role in CONDITIONS and not given and len(values) > 1:
                table.notes.append(f"{path}: each value of the column {name} is reported apart.")
        identities = (columns.unit, columns.item)
        merge_labels(table, [name for name in self._attributes if name not in identities])
        return table, roles

    def _value(self, row: Row, role: str) -> str:
        return row.values[self._roles[role]] if role in self._roles else ""

    def _condition(self, row: Row) -> tuple[str, ...]:
        return tuple(self._value(row, role) for role in CONDITIONS)

    def _fixed(self, name: str, by: str) -> dict[str, str] | None:
        """An attribute's value for each unit or item, if none has two."""
        found: dict[str, str] = {}
        for row in self._table.rows:
            if (value := row.values[name]) and found.setdefault(row.values[by], value) != value:
                return None
        return found

    def _owners(self) -> dict[str, dict[str, str]] | None:
        """The attributes of units, each with its values. None if the design is not crossed after all."""
        unit, item, table = self._columns.unit, self._columns.item or "", self._table
        if blank := next((row for row in table.rows if not row.values[item]), None):
            raise InputError(f"{table.place(blank)}: {item} is blank. Fill it in, or leave out --item.")
        met = defaultdict(set)
        for row in table.rows:
            met[row.values[item]].add(row.values[unit])
        if median(map(len, met.values())) < max(2, min(3, len(set().union(*met.values())))):
            table.notes.append(
                f"{table.path}: few units share a value of {item}, so the design is not crossed."
            )
            return None
        owners = {name: found for name in self._attributes if (found := self._fixed(name, unit)) is not None}
        for names in self._compared:
            if not (
                set(names) <= set(owners) or all(n not in owners and self._fixed(n, item) for n in names)
            ):
                table.notes.append(
                    f"{table.path}: {attributes.JOIN.join(names)} is fixed for neither each {unit} nor each "
                    f"{item}, so it is taken as a label of each row, and p_within_clip is blank."
                )
                return None
        return owners

    def _crossed(self, owners: dict[str, dict[str, str]]) -> dict[str, pa.Table]:
        unit, item, table = self._columns.unit, self._columns.item or "", self._table
        of_clips = [name for name in self._attributes if name not in owners]
        fixed = {name: found for name in of_clips if (found := self._fixed(name, item)) is not None}
        clips: dict[str, dict[str, str]] = {}
        asked, shows_face = Counter[tuple[str, ...]](), dict[object, bool]()
        for row in table.rows:
            face, condition = row.values[unit], self._condition(row)
            if shows_face.setdefault(condition, bool(face)) != bool(face) or not (
                face or condition[-1] == NO_VIDEO
            ):
                raise InputError(
                    f"{table.place(row)}: {unit} may be blank only where video is '{NO_VIDEO}', and then in "
                    "all such rows. Fill it in, or drop the rows."
                )
            labels = {
                n: fixed[n].get(row.values[item], "") if n in fixed else row.values[n] for n in of_clips
            }
            clip = " / ".join([row.values[item], *(labels[name] for name in of_clips if name not in fixed)])
            if clip not in clips:
                speaker = {"clip.speaker": self._value(row, "speaker")} if "speaker" in self._roles else {}
                clips[clip] = {"clip_id": clip, **speaker, **{_full("clip", n): v for n, v in labels.items()}}
            self._places.append((face or None, clip, asked[*condition, face, clip]))
            asked[*condition, face, clip] += 1
        if again := len(table.rows) - len(asked):
            table.notes.append(
                f"{table.path}: {again:,} rows have the {unit} and {item} of an earlier row, and are "
                "averaged with it as repeats. If a column tells them apart, name it with --within."
            )
        faces = [
            {"face_id": face, **{_full("face", name): found.get(face, "") for name, found in owners.items()}}
            for face in dict.fromkeys(face for face, _, _ in self._places if face)
        ]
        return {"face": pa.Table.from_pylist(faces), "clip": pa.Table.from_pylist(list(clips.values()))}

    def _by_unit(self) -> dict[str, pa.Table]:
        """Rows of different models or conditions are one clip if they agree in all but the transcript."""
        columns = self._columns
        names = {_full("clip", name): name for name in self._attributes} | {"clip.speaker": columns.unit}
        names |= {"clip.item": columns.item} if columns.item else {}
        for full in (full for name in self._attributes if names[full := _full("clip", name)] != name):
            raise InputError(f"the name '{full[5:]}' is kept for --unit or --item. Rename that column.")
        clips: dict[tuple[object, ...], dict[str, str]] = {}
        seen, repeats = Counter[tuple[object, ...]](), dict[str, int]()
        for row in self._table.rows:
            labels = {full: row.values[name] for full, name in names.items()}
            same = (row.values[columns.reference], *labels.values())
            repeat = repeats.setdefault(self._value(row, "repeat"), len(repeats))
            seen[turn := (*self._condition(row), repeat, *same)] += 1
            clip = clips.setdefault((*same, seen[turn]), {"clip_id": f"row {row.number}", **labels})
            self._places.append((None, clip["clip_id"], repeat))
        return {"clip": pa.Table.from_pylist(list(clips.values()))}

    def stages(self, default: str) -> dict[str, tuple[StageRecord, str, list[int]]]:
        """Each model's stage, its column of transcripts and its rows."""
        rows, hypotheses, found = defaultdict(list), self._columns.hypotheses, {}
        for place, row in enumerate(self._table.rows):
            rows[self._value(row, "model")].append(place)
        for model, places in rows.items():
            for column in hypotheses:
                name = " ".join(filter(None, [model, column * (len(hypotheses) > 1)])) or default
                stage = StageRecord(
                    name=name,
                    identity={},
                    inputs=[],
                    prompt=None,
                    upstream=None,
                    cells=len(places),
                    manifest=[],
                )
                if name in found:
                    raise InputError(
                        f"{self._table.path}: some rows name no model. Fill in {self._roles['model']}."
                    )
                found[name] = stage, column, places
        return found

    def batches(self, column: str, places: list[int]) -> Iterator[pa.Table]:
        for start in range(0, len(places), _BATCH_CELLS):
            cells = [self._cell(place, column) for place in places[start : start + _BATCH_CELLS]]
            kinds = [(name, pa.int32() if name == "repeat" else pa.string()) for name in _CELLS]
            yield pa.table(list(zip(*cells, strict=True)), schema=pa.schema(kinds))

    def _cell(self, place: int, column: str) -> tuple[object, ...]:
        row = self._table.rows[place]
        answer, status = row.values[column], self._value(row, "status").lower() or "ok"
        return (
            *self._condition(row)[1:],
            *self._places[place],
            "empty" if status == "ok" and not answer else status,
            None if status in UNSCORED else answer,
            row.values[self._columns.reference],
            self._value(row, "model_version") or None,
        )


def _full(kind: str, name: str) -> str:
    return name if name.startswith(f"{kind}.") else f"{kind}.{name}"
