"""Checking references by ear, and making a table with the corrections."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from avgrid import files, owned
from avgrid.analysis.wording import first_few
from avgrid.corrections import new_table, page, suspects, verdicts
from avgrid.corrections.decide import Decision, decide, heard
from avgrid.corrections.table import ReviewedTable
from avgrid.errors import InputError
from avgrid.files import Path
from avgrid.ratings import offline
from avgrid.runs.folder import RunFolder
from avgrid.study import reviewed
from avgrid.study.table_keys import KEYS
from avgrid.tables.write import check_kind

_MOST_NAMED = 10


@dataclass(frozen=True, kw_only=True)
class ReviewPage:
    path: str
    clips: list[str]  # their ids, in the page's order
    contradicted: int  # of them, those in which two or more models make the same edit
    left: int  # clips that could have been on the page, and are not
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class ImportedCorrections:
    """The counts are of the rows that this import has changed."""

    path: str
    key: str  # of the study, under which the table goes: clips or samples
    corrected: int
    checked: int  # and found right as written
    unclear: int
    disputed: dict[str, dict[str, str]]  # by clip, what each listener heard
    outdated: list[str]  # clips with verdicts that were not used, since the reference has changed
    notes: list[str]


def review(
    run: Path,
    out: Path,
    *,
    clips: int = 200,
    max_mb: float = 20,
    random: bool = False,
    again: bool = False,
    show_models: bool = False,
    seed: int = 0,
) -> ReviewPage:
    """Write one offline page on which a person hears a run's clips and corrects their references.

    Clips that listeners disagreed on come first, and then those that several models contradict alike.
    With `random`, the models have no say. Clips that were heard before are left out, unless `again`.
    """
    folder, out = RunFolder.open(files.absolute(run)), files.absolute(out)
    if files.suffix(out) != ".html" or files.is_folder(out):
        raise InputError(f"{out} cannot hold the page. Give a file name that ends in .html.")
    if clips < 1 or not max_mb > 0 or seed < 0:
        raise InputError("give at least 1 clip, a size above 0 MB, and a seed from 0.")
    owned.Folder(files.parent(out)).check([files.base_name(out)])
    table = ReviewedTable(folder)
    references = {name: table.reference(table.rows[name]) for name in table.contents if name in table.rows}
    if not references:
        raise InputError(f"{table.table.path} has none of the run's clips any more. Run the study again.")
    wanted = [name for name, own in references.items() if again or own.status in ("", reviewed.DISPUTED)]
    if not wanted:
        raise InputError("every clip of the run has been heard. Add --again to hear them once more.")
    transcripts = suspects.transcripts_by_clip(folder, table.id_column)
    wanted.sort(key=lambda name: files.digest([seed, name]))
    doubts = {
        name: suspects.suspicion(references[name].text, transcripts.get(name, ()))
        for name in (wanted[:clips] if random else wanted)
    }
    if not random:
        wanted.sort(
            key=lambda name: (references[name].status == reviewed.DISPUTED, doubts[name]), reverse=True
        )
    entries = page.entries(table, wanted[:clips], transcripts if show_models else {}, max_mb * 1e6)
    if not entries:
        raise InputError(f"no clip with sound fits on a page of {max_mb:g} MB. Raise --max-mb.")
    try:
        owned.write(out, page.render(entries))
    except OSError as error:
        raise InputError(f"{out} cannot be written ({error}). Give a place that you may write to.") from error

    chosen, notes = [entry["id"] for entry in entries], []
    if len(chosen) < len(wanted[:clips]):
        notes.append(f"Only {len(chosen):,} clips with sound fit in {max_mb:g} MB. --max-mb gives more room.")
    if not random and max(map(len, transcripts.values()), default=0) < 2:
        notes.append(
            "No clip has transcripts from two models, so those with the most errors come first. They are "
            "more often hard to hear than wrongly written. A second model would find wrong references better."
        )
    if gone := len(table.contents) - len(references):
        notes.append(f"{gone:,} of the run's clips are no longer in {table.table.path}, and are left out.")
    contradicted = sum(doubts[name].alike > 0 for name in chosen)
    return ReviewPage(
        path=out, clips=chosen, contradicted=contradicted, left=len(wanted) - len(chosen), notes=notes
    )


def import_corrections(run: Path, corrections: Path | Sequence[Path], out: Path) -> ImportedCorrections:
    """Write the run's table again, as the new file `out`, with what listeners have corrected.

    `corrections` are the files that they saved, or folders of them. The run and its table stay as they are.
    """
    folder, out = RunFolder.open(files.absolute(run)), files.absolute(out)
    check_kind(out)
    owned.check_new(out)
    paths, unread = offline.returned_files(corrections, (".csv",), verdicts.COLUMNS)
    if not paths:
        raise InputError("give at least one file that was saved from the page.")
    table = ReviewedTable(folder)
    found, gone = verdicts.read(paths, table)
    present = [name for name in table.rows if name in found]
    for name in (name for name in present if name in table.contents):
        table.item(name)  # which refuses a row that names another recording by now
    before = {name: table.reference(table.rows[name]) for name in present}
    decisions = {name: decide(before[name], found[name]) for name in present}
    outdated = [name for name in found if name not in decisions or decisions[name].outdated]
    if len(outdated) == len(found) and not any(decision.used for decision in decisions.values()):
        raise InputError(
            f"{table.table.path} no longer has any of the references that these listeners saw. "
            "Make a new page with `avgrid review`."
        )
    outdated = list(dict.fromkeys([*outdated, *gone]))
    changed = {name: each for name, each in decisions.items() if each.reference != before[name]}
    new_table.write(table, {name: each.reference for name, each in changed.items()}, out)

    counts = Counter(each.reference.status for each in changed.values())
    disputed = {
        name: dict(heard(each.reference, found[name]))
        for name, each in changed.items()
        if each.reference.status == reviewed.DISPUTED
    }
    return ImportedCorrections(
        path=out,
        key=KEYS[table.kind],
        corrected=counts[reviewed.CORRECTED],
        checked=counts[reviewed.CHECKED],
        unclear=counts[reviewed.UNCLEAR],
        disputed=disputed,
        outdated=outdated,
        notes=[*unread, *_notes(table, changed, outdated)],
    )


def _notes(table: ReviewedTable, changed: Mapping[str, Decision], outdated: Sequence[str]) -> Iterator[str]:
    if not changed and not outdated:
        yield f"{table.table.path} has taken in these files already, so no reference has changed."
    if outdated:
        yield (
            "Verdicts on these clips were not used, since the clips were changed or removed after the "
            f"page was made: {first_few(outdated, _MOST_NAMED)} ({len(outdated):,} in all)."
        )
    corrected = [each for each in changed.values() if each.reference.status == reviewed.CORRECTED]
    if swayed := sum(any(verdict.saw_models for verdict in each.used) for each in corrected):
        yield f"In {swayed:,} of the {len(corrected):,} corrections, a listener had seen the models' words."
    if repeats := len(table.own_values) - len(table.rows):
        yield f"Rows that repeat an earlier one in every column are left out, as in a run: {repeats:,}."
