"""Dealing speakers into training, validation and test, group by group."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from avgrid import files
from avgrid.errors import InputError, Problems
from avgrid.stimuli.items import Item
from avgrid.study import reviewed
from avgrid.study.heard import Part, Recording, Recordings, plain_id, speaker_of
from avgrid.tables.labels import MISSING
from avgrid.tuning.options import Options

PARTS: tuple[Part, ...] = ("training", "validation", "test")
Split = dict[Part, list[str]]  # the ids of each part's clips
_MOST_NAMED = 10


def split(
    clips: Mapping[str, Item], groups: Mapping[str, str], heard: Mapping[str, Part], options: Options
) -> tuple[Split, list[str]]:
    """The parts, and notes. `heard` has the speakers that the base was tuned on, who keep their part."""
    _check_speakers(clips)
    people = {name: plain_id(speaker_of(clip)) for name, clip in clips.items()}
    members: dict[str, set[str]] = defaultdict(set)
    for name, person in people.items():
        members[groups[name]].add(person)
    ungrouped = members.pop("", set()).difference(*members.values())
    if not members:
        raise InputError("no clip has a group, since its attributes are blank. Give another --by.")

    notes, problems = [], Problems()
    kept = {plain_id(name): part for part in PARTS[::-1] for name, own in heard.items() if own == part}
    parts: dict[str, Part] = dict.fromkeys(ungrouped, "training")
    parts |= kept
    if ungrouped:
        notes.append(f"{len(ungrouped):,} speakers have no group, and are left out of the test part.")
    if kept:
        notes.append(
            f"The base may have been tuned on {len(kept):,} of these speakers. They keep their parts."
        )
    # A speaker can have clips in several groups. The smallest group has the least choice, and goes first.
    for group in sorted(members, key=lambda group: (len(members[group]), group)):
        speakers = sorted(members[group], key=lambda person: files.digest([options.seed, person]))
        with problems.at():
            parts |= _deal(group, speakers, parts, options)
    if problems[_MOST_NAMED:]:
        problems[_MOST_NAMED:] = [f"{len(problems) - _MOST_NAMED:,} more groups have too few speakers."]
    problems.raise_any()

    found: Split = {part: [] for part in PARTS}
    for name in sorted(clips):  # so that the order of the table's rows does not matter
        found[parts[people[name]]].append(name)
    notes += _leave_out_doubts(found, clips) + _leave_out_copies(found, clips)
    for part, names in found.items():
        if lost := sorted(members.keys() - {groups[name] for name in names}):
            raise InputError(
                f"the group '{lost[0]}' has no {part} clip left, since each is in doubt or a copy of another "
                "speaker's. Correct the table, or leave the group's rows out."
            )
    return found, notes


def _check_speakers(clips: Mapping[str, Item]) -> None:
    if blank := [clip for clip in clips.values() if _is_no_one(speaker_of(clip))]:
        raise InputError(
            f"{blank[0].place}: {len(blank):,} clips have no speaker, so a person could be in both "
            "training and test. Say who speaks each, in a column `speaker`."
        )


def _is_no_one(speaker: str) -> bool:
    return speaker.casefold() in (*MISSING, "unknown", "none") or not any(map(str.isalnum, speaker))


def _deal(group: str, speakers: list[str], dealt: Mapping[str, Part], options: Options) -> dict[str, Part]:
    if len(speakers) < len(PARTS):
        raise InputError(
            f"the group '{group}' has too few speakers: {len(speakers)}, and training, validation and test "
            "need one each. Add speakers, merge it with another group, or leave its rows out."
        )
    tested = min(max(1, round(options.test * len(speakers))), len(speakers) - 2)
    validated = min(max(1, round(options.validation * len(speakers))), len(speakers) - tested - 1)
    parts = {name: dealt[name] for name in speakers if name in dealt}
    had, free = Counter(parts.values()), [name for name in speakers if name not in dealt]
    lacking = [part for part in PARTS[::-1] if not had[part]]
    if len(free) < len(lacking):
        raise InputError(
            f"{had.total()} of the {len(speakers)} speakers of '{group}' have their part already, from the "
            f"base's tuning or from another group, which leaves none for {lacking[-1]}. Add speakers, try "
            "another --seed, or tune the original model."
        )
    wanted: list[Part] = list(lacking)
    wanted += ["test"] * (tested - max(1, had["test"]))
    wanted += ["validation"] * (validated - max(1, had["validation"]))
    wanted += ["training"] * len(free)
    return parts | dict(zip(free, sorted(wanted[: len(free)], key=PARTS[::-1].index), strict=True))


def _leave_out_doubts(parts: Split, clips: Mapping[str, Item]) -> list[str]:
    """A text that its listeners could not settle is not taught."""
    sure = [n for n in parts["training"] if clips[n].review not in (reviewed.DISPUTED, reviewed.UNCLEAR)]
    if not sure:
        raise InputError("the review calls every training clip unclear or disputed. Settle their texts.")
    doubted, parts["training"] = len(parts["training"]) - len(sure), sure
    return [f"{doubted:,} clips are left out of training, as unclear or disputed."] if doubted else []


def _leave_out_copies(parts: Split, clips: Mapping[str, Item]) -> list[str]:
    """One recording can stand in a table under two speakers. It stays in the later part alone."""
    later, copies = list(parts["test"]), []
    for part in ("validation", "training"):
        held_out = Recordings(Recording.of(clips[name]) for name in later)
        own = {name for name in parts[part] if clips[name] in held_out}
        parts[part] = [name for name in parts[part] if name not in own]
        if not parts[part]:
            raise InputError(f"every {part} clip is a copy of a clip of another speaker. Correct the table.")
        later += parts[part]
        copies += sorted(own)
    if not copies:
        return []
    return [
        f"{len(copies):,} clips are left out, since a held-out speaker's clip has the same sound "
        f"(first: {clips[copies[0]].place})."
    ]
