"""`avgrid import` and `babble`."""

from typing import Annotated, Any

import typer

from avgrid.cli.common import JsonOption, print_json
from avgrid.errors import InputError, printable

_VOICE, _FACES, _CONVERSATIONS = "common-voice", "chicago-faces", "casual-conversations"
_LAYOUTS = "kaldi, nemo, lhotse, huggingface, folder"
SeedOption = Annotated[int, typer.Option(min=0, metavar="N", help="Fixes every choice made by lot.")]


def _option(text: str, metavar: str | None = None, kind: str | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel=kind, show_default=False)


def import_(
    kind: Annotated[str, typer.Argument(help=f"{_LAYOUTS}, {_VOICE}, {_FACES}, {_CONVERSATIONS} or bfw.")],
    source: Annotated[
        str, typer.Argument(help="The unpacked data set, its manifest or table, or its name on the hub.")
    ],
    out: Annotated[str, _option("The table to write: .csv, .tsv, .jsonl or .parquet.", "TABLE")],
    per_group: Annotated[int | None, _option("A seeded sample of N rows a group.", "N")] = None,
    by: Annotated[list[str] | None, _option("The columns that make a group.", "COL,COL")] = None,
    where: Annotated[
        list[str] | None, _option("Keep rows with one of these values; COL alone, with any.", "COL=A,B")
    ] = None,
    present: Annotated[bool, typer.Option("--present", help="Keep only rows whose files are there.")] = False,
    media_root: Annotated[str | None, _option("Where the media files are, if elsewhere.", "FOLDER")] = None,
    seed: SeedOption = 0,
    split: Annotated[str | None, _option("train, dev, test…, if a data set has several.", "NAME")] = None,
    speakers: Annotated[
        str | None, _option("A table of speakers' attributes to join.", "TABLE", _LAYOUTS)
    ] = None,
    column: Annotated[
        list[str] | None,
        _option("A column's role, such as text=sentence. May be repeated.", "ROLE=COL", _LAYOUTS),
    ] = None,
    config: Annotated[
        str | None, _option("huggingface's configuration, if it has several.", "NAME", _LAYOUTS)
    ] = None,
    speaker_folder: Annotated[
        int | None, _option("The level of a folder's subfolders that are speakers, from 1.", "N", _LAYOUTS)
    ] = None,
    languages: Annotated[str, _option("Only these, such as en,de,zh-CN.", "A,B", _VOICE)] = "",
    accents: Annotated[str, _option("Only these English accents, such as us,uk,indian.", "A,B", _VOICE)] = "",
    per_accent: Annotated[int | None, _option("The N best-voted clips of each accent.", "N", _VOICE)] = None,
    per_speaker: Annotated[int | None, _option("Of those, at most N by one speaker.", "N", _VOICE)] = None,
    samples: Annotated[
        bool, typer.Option("--samples", help="Write samples, not clips.", rich_help_panel=_VOICE)
    ] = False,
    multiracial: Annotated[
        bool, typer.Option("--multiracial", help="Take in the CFD-MR set.", rich_help_panel=_FACES)
    ] = False,
    frames: Annotated[
        bool, typer.Option("--frames", help="v2's frames, not its videos.", rich_help_panel=_CONVERSATIONS)
    ] = False,
    activity: Annotated[
        str | None, _option("v2's segments of action or visibility.", "LABEL", _CONVERSATIONS)
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write the faces, clips or samples table of a data set."""
    from avgrid import terminal
    from avgrid.api.datasets import import_dataset

    wanted: dict[str, list[str]] = {}
    for name, _, values in (condition.partition("=") for condition in where or ()):
        wanted.setdefault(name, []).extend(values.split(","))
    roles: dict[str, str] = {}
    for role, _, name in (pair.partition("=") for pair in column or ()):
        if not name or roles.setdefault(role, name) != name:
            raise InputError(f"--column {role} must name one column. Write it as in text=sentence.")
    found = import_dataset(
        kind,
        source,
        out,
        per_group=per_group,
        by=",".join(by or ()),
        where=wanted,
        present=present,
        seed=seed,
        media_root=media_root,
        languages=languages,
        split=split,
        accents=accents,
        per_accent=per_accent,
        per_speaker=per_speaker,
        samples=samples,
        multiracial=multiracial,
        frames=frames,
        activity=activity,
        config=config,
        columns=roles,
        speakers=speakers,
        speaker_folder=speaker_folder,
    )
    if as_json:
        print_json(found)
        return
    console = terminal.output()
    rows = [
        (
            name or ("(blank)" if found.by else "all"),
            f"{group.rows:,}",
            f"{group.people:,}" if group.people else "unknown",
        )
        for name, group in found.groups.items()
    ]
    title = f"Wrote {found.rows:,} rows to {found.path}"
    terminal.print_table(console, title, [" × ".join(found.by)], ["rows", "people"], rows)
    for note in found.notes:
        terminal.say(console, f"Note: {note}")


def babble(
    source: Annotated[str, typer.Argument(help="A folder of speech, such as MUSAN or LibriSpeech.")],
    out: Annotated[str, _option("The file to write: .wav or .flac.", "FILE")],
    talkers: Annotated[int, typer.Option(metavar="N", help="How many speak at once.")] = 30,
    seconds: Annotated[float, typer.Option(metavar="S", help="Its length. Longer clips loop it.")] = 30,
    seed: SeedOption = 0,
) -> None:
    """Mix babble noise from a folder of speech."""
    from avgrid import terminal
    from avgrid.api.datasets import make_babble

    found, console = make_babble(source, out, talkers=talkers, seconds=seconds, seed=seed), terminal.output()
    terminal.say(console, f"Wrote {seconds:g} s of {talkers} talkers to {found.path}")
    for note in found.notes:
        terminal.say(console, f"Note: {note}")


def transitions(
    segments: Annotated[str, typer.Argument(help="A table of video, start_s, end_s, labels and attributes.")],
    label: Annotated[list[str], typer.Option(metavar="COLUMN", help="A column of labels. May be repeated.")],
    out: Annotated[str, typer.Option(metavar="TABLE", help="The samples table to write.")],
    longest_s: Annotated[float | None, typer.Option(min=0.1, help="The most seconds of each part.")] = None,
) -> None:
    """Make video samples of two adjacent, equally long segments with different labels."""
    from avgrid.datasets.transitions import make_transitions

    count = make_transitions(segments, out, labels=label, longest_s=longest_s)
    typer.echo(printable(f"Wrote {count:,} transition clips to {out}"))


COMMANDS = {"transitions": transitions, "import": import_, "babble": babble}
