"""Dealing speakers into training, validation and test, group by group."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from avgrid import files
from avgrid.errors import InputError, Problems
from avgrid.stimuli.items import Item
from avgrid.study import reviewed
from avgrid.study.heard import Part, Recording, Recordings, speaker_of
from avgrid.tuning.options import Options

PARTS: tuple[Part, ...] = ("training", "validation", "test")
Split = dict[Part, list[str]]  # the ids of each part's clips
_MOST_NAMED = 10


def split(
    clips: Mapping[str, Item], groups: Mapping[str, str], heard: Mapping[str, Part], options: Options
) -> tuple[Split, list[str]]:
    """The parts, and notes. `heard` has the speakers that the base was tuned on, who keep their part."""
    _check_speakers(clips)
    labels: dict[str, Counter[str]] = defaultdict(Counter)
    for name, clip in clips.items():
        labels[speaker_of(clip)].update([groups[name]] if groups[name] else [])
    members: dict[str, list[str]] = defaultdict(list)
    for speaker in sorted(labels, key=lambda speaker: files.digest([options.seed, speaker])):
        own = labels[speaker]
        members[max(sorted(own), key=own.__getitem__, default="")].append(speaker)

    notes, problems = [], Problems()
    parts: dict[str, Part] = {name: heard.get(name, "training") for name in members.pop("", [])}
    if not members:
        raise InputError("no clip has a group, since its attributes are blank. Give another --by.")
    if parts:
        notes.append(f"{len(parts):,} speakers have no group, and are left out of the test part.")
    if heard:
        notes.append(f"The base was tuned on {len(heard):,} of these speakers. They keep their parts.")
    for group in sorted(members):
        with problems.at():
            parts |= _deal(group, members[group], heard, options)
    if problems[_MOST_NAMED:]:
        problems[_MOST_NAMED:] = [f"{len(problems) - _MOST_NAMED:,} more groups have too few speakers."]
    problems.raise_any()

    found: Split = {part: [] for part in PARTS}
    for name in sorted(clips):  # so that the order of the table's rows does not matter
        found[parts[speaker_of(clips[name])]].append(name)
    return found, notes + _leave_out_doubts(found, clips) + _leave_out_copies(found, clips)


def _check_speakers(clips: Mapping[str, Item]) -> None:
    if blank := [clip for clip in clips.values() if not speaker_of(clip)]:
        raise InputError(
            f"{blank[0].place}: {len(blank):,} clips have no speaker, so a person could be in both "
            "training and test. Say who speaks each, in a column `speaker`."
        )


def _deal(group: str, speakers: list[str], heard: Mapping[str, Part], options: Options) -> dict[str, Part]:
    if len(speakers) < len(PARTS):
        raise InputError(
            f"the group '{group}' has too few speakers: {len(speakers)}, and training, validation and test "
            "need one each. Add speakers, merge it with another group, or leave its rows out."
        )
    tested = min(max(1, round(options.test * len(speakers))), len(speakers) - 2)
    validated = min(max(1, round(options.validation * len(speakers))), len(speakers) - tested - 1)
    parts = {name: heard[name] for name in speakers if name in heard}
    had = Counter(parts.values())
    wanted: list[Part] = ["test"] * tested
    wanted += ["validation"] * max(0, validated - had["validation"])
    for place, name in enumerate(name for name in speakers if name not in heard):
        parts[name] = wanted[place] if place < len(wanted) else "training"
    if lacking := [part for part in PARTS if part not in parts.values()]:
        raise InputError(
            f"the base was already tuned on {had.total()} of the {len(speakers)} speakers of '{group}', "
            f"which leaves none for {lacking[-1]}. Add speakers, or tune the original model."
        )
    return parts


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
