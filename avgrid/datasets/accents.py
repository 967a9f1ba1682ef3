"""Common Voice's English accents, grouped and ranked as in Appendices A and B of "A Face for Radio"."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from functools import cache

from avgrid.datasets.choose import lot
from avgrid.datasets.dataset import Dataset, some
from avgrid.errors import InputError, suggestion
from avgrid.tables.write import Entry

OF_THE_PAPER = ("us", "uk", "indian")
# Early releases have the codes, and later ones the labels.
LABELS = {
    "us": "United States English",
    "england": "England English",
    "indian": "India and South Asia (India, Pakistan, Sri Lanka)",
    "african": "Southern African (South Africa, Zimbabwe, Namibia)",
    "australia": "Australian English",
    "bermuda": "West Indies and Bermuda (Bahamas, Bermuda, Jamaica, Trinidad)",
    "canada": "Canadian English",
    "hongkong": "Hong Kong English",
    "ireland": "Irish English",
    "malaysia": "Malaysian English",
    "newzealand": "New Zealand English",
    "philippines": "Filipino",
    "scotland": "Scottish English",
    "singapore": "Singaporean English",
    "southatlandtic": "South Atlantic (Falkland Islands, Saint Helena)",
    "wales": "Welsh English",
}
_PHRASES = {"uk": "england english"} | {code: label.lower() for code, label in LABELS.items()}

Votes = tuple[int, int]  # up, down


def check_accents(accents: Sequence[str]) -> None:
    for accent in accents:
        if accent not in _PHRASES:
            raise InputError(f"--accents: there is no accent '{accent}'. {suggestion(accent, _PHRASES)}")


def has_accent(label: str, accent: str) -> bool:
    label = label.lower()
    if accent == "indian":
        return "india" in label and "united states" not in label and "england english" not in label
    return _PHRASES[accent] in label


def with_accents(entries: Iterable[Entry], accents: Sequence[str], notes: list[str]) -> Iterator[Entry]:
    """The English clips that have exactly one of the accents, with its name under `accent`."""
    matches = cache(lambda label: [accent for accent in accents if has_accent(label, accent)])
    labels: Counter[str] = Counter()
    for entry in entries:
        label = entry["accent_label"] if entry["language"] in ("en", "") else ""
        labels[label] += 1
        if len(found := matches(label)) == 1:
            entry["accent"] = found[0]
            yield entry
    kept = {label: matches(label)[0] for label in labels if len(matches(label)) == 1}
    if absent := [accent for accent in accents if accent not in kept.values()]:
        raise InputError(
            f"No English clip has the accent {' or '.join(absent)} alone. Leave it out of --accents."
        )
    double = sum(count for label, count in labels.items() if len(matches(label)) > 1)
    none = sum(count for label, count in labels.items() if not matches(label))
    notes.append(
        f"Of {labels.total():,} clips, {double:,} matched two accents or more and {none:,} matched none. "
        "Both kinds were left out."
    )
    indian = [label for label in kept if "india" in label.lower()]
    if both := sum(labels[label] for label in indian if kept[label] in ("us", "uk")):
        notes.append(f"{both:,} clips name India beside the US or England. The rules count them as us or uk.")
    if free := [label for label in indian if kept[label] == "indian" and LABELS["indian"] not in label]:
        shown = some(f"'{label}'" for label in sorted(free, key=lambda label: -labels[label]))
        notes.append(f"Any label with 'india' in it counts as indian, which here takes in {shown}.")


def vote_score(votes: Votes, most: Votes) -> Fraction:
    """The harmonic mean of the weighted votes, exactly, so that equal scores tie.

    The paper's weights are 0 / 0 where no clip has a vote of one kind. Every clip then gets 1 for it.
    """
    up = Fraction(votes[0], most[0]) if most[0] else Fraction(1)
    down = Fraction(most[1] - votes[1], most[1]) if most[1] else Fraction(1)
    return 2 * up * down / (up + down) if up + down else Fraction(0)


def best_voted(
    dataset: Dataset,
    entries: Iterable[Entry],
    count: int | None,
    per_speaker: int | None,
    seed: int,
    notes: list[str],
) -> set[str]:
    """The ids of each accent's `count` best clips. Ties fall in a seeded order of the ids."""
    pools: dict[str, dict[Votes, list[tuple[str, str]]]] = defaultdict(lambda: defaultdict(list))
    speakers: dict[str, str] = {}  # holds each long id once
    for entry in entries:
        name, speaker = entry[dataset.columns[0]], entry[dataset.person]
        if not (entry["up_votes"].isdecimal() and entry["down_votes"].isdecimal()):
            raise InputError(
                f"The clip {name} has the votes '{entry['up_votes']}' and '{entry['down_votes']}'. "
                "To be ranked, it needs whole numbers under up_votes and down_votes."
            )
        if entry["text"]:
            votes = int(entry["up_votes"]), int(entry["down_votes"])
            pools[entry["accent"]][votes].append((name, speakers.setdefault(speaker, speaker)))
    chosen: set[str] = set()
    for accent, pool in sorted(pools.items()):
        taken: Counter[str] = Counter()
        size = 0
        for name, speaker in _ranked(pool, seed):
            if not (per_speaker and speaker and taken[speaker] >= per_speaker):
                taken[speaker] += 1
                chosen.add(name)
                if (size := size + 1) == count:
                    break
        if count and size < count:
            notes.append(
                f"The accents are not equal: {accent} has only {size:,} of the {count:,} clips wanted."
            )
    return chosen


def _ranked(pool: dict[Votes, list[tuple[str, str]]], seed: int) -> Iterator[tuple[str, str]]:
    most = max(up for up, _ in pool), max(down for _, down in pool)
    tiers: dict[Fraction, list[tuple[str, str]]] = defaultdict(list)
    for votes, clips in pool.items():
        tiers[vote_score(votes, most)] += clips
    for score in sorted(tiers, reverse=True):
        yield from sorted(tiers[score], key=lambda clip: lot(seed, clip[0]))
