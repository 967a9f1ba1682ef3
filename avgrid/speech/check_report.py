"""What the check found, for each clip and for each group of voices."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from avgrid import files, owned
from avgrid.models.base import grouped
from avgrid.speech.recognition import Verdict
from avgrid.stimuli.media import audio
from avgrid.tables.write import write_table

CLIPS, GROUPS, REJECTED = "check_clips.csv", "check_groups.csv", "rejected"
_MOST_SHOWN = 12


class Checked(NamedTuple):
    """A clip's takes, in order."""

    verdicts: list[Verdict]

    @property
    def chosen(self) -> Verdict:
        """The first that says its line, or else the closest."""
        return min(self.verdicts, key=lambda v: (not v.says_line, 0 if v.says_line else v.mismatch.errors))

    @property
    def failed(self) -> bool:
        return not self.chosen.says_line

    def label(self, column: str) -> str:
        take = self.chosen.take
        return (take.speaker.attributes | take.prompt.attributes)[column]


def rejected_files(out: str) -> list[str]:
    voices = files.subfolders(folder) if files.is_folder(folder := files.join(out, REJECTED)) else {}
    return [f"{REJECTED}/{voice}/{name}" for voice, names in voices.items() for name in names]


def write(folder: owned.Folder, clips: Sequence[Checked], outdated: Sequence[str]) -> None:
    """The two tables, and each clip that failed, to listen to."""
    with folder.replacing([*rejected_files(folder.path), *outdated]) as scratch:
        for take in (clip.chosen.take for clip in clips if clip.failed):
            files.write(files.join(scratch, take.name_in(REJECTED)), audio.wav_file(take.pcm()))
    in_order = sorted(clips, key=lambda clip: not clip.failed)
    for name, rows in ((CLIPS, [*map(_clip_row, in_order)]), (GROUPS, [*_group_rows(clips)])):
        write_table(files.join(folder.path, name), list(rows[0]), rows)


def _clip_row(clip: Checked) -> dict[str, str]:
    verdict, take = clip.chosen, clip.chosen.take
    return {
        "clip_id": take.clip_id,
        "speaker": clip.label("speaker"),
        "verdict": "failed" if clip.failed else "accepted" if verdict.accepted else "passed",
        "text": take.prompt.line.text,
        "heard": verdict.heard,
        "wer": f"{verdict.mismatch.wer:.4f}",
        "errors_in_a_row": str(verdict.mismatch.in_a_row),
        "other_number": "yes" if verdict.mismatch.other_number else "no",
        "takes": str(len(clip.verdicts)),
        "mark": verdict.mark,
        "original": (take.original or "").removeprefix(take.out).lstrip("/\\"),
    }


def _groups(clips: Sequence[Checked], column: str) -> dict[str, list[Checked]]:
    return {group[0].label(column): group for group in grouped(clips, lambda clip: clip.label(column))}


def _columns(clips: Sequence[Checked]) -> list[str]:
    own = [name for name in clips[0].chosen.take.speaker.attributes if name != "speaker"]
    return [*own, "hesitation", "speaker"]


def _group_rows(clips: Sequence[Checked]) -> Iterator[dict[str, str]]:
    for column in _columns(clips):
        for label, group in _groups(clips, column).items():
            counts = {
                "voices": len(_groups(group, "speaker")),
                "clips": len(group),
                "failed_at_first": sum(not clip.verdicts[0].recognised for clip in group),
                "accepted": sum(clip.chosen.accepted for clip in group),
                "failed": sum(clip.failed for clip in group),
            }
            found = [clip.chosen.mismatch for clip in group]
            wer = sum(each.errors for each in found) / max(1, sum(each.words for each in found))
            texts = {name: str(count) for name, count in counts.items()}
            yield {"attribute": column, "group": label, **texts, "wer": f"{wer:.4f}"}


def notes(clips: Sequence[Checked], out: str) -> Iterator[str]:
    failed = sum(clip.failed for clip in clips)
    retaken = sum(not clip.failed and clip.chosen.take.number > 1 for clip in clips)
    accepted = sum(clip.chosen.accepted for clip in clips)
    yield (
        f"{len(clips) - failed:,} of {len(clips):,} clips say their line"
        + (f", {retaken:,} of them on a later take" if retaken else "")
        + (f", {accepted:,} of them by `accept`" if accepted else "")
        + f". See {files.join(out, GROUPS)}."
    )
    for column in _columns(clips) if failed else ():
        counts = [
            (sum(clip.failed for clip in group), len(group), label or "(blank)")
            for label, group in _groups(clips, column).items()
        ]
        counts.sort(key=lambda count: -count[0] / count[1])
        shown = [f"{label} {bad:,} of {total:,}" for bad, total, label in counts[:_MOST_SHOWN]]
        if len(counts) > 1:
            yield f"Failed, by {column}: {', '.join(shown)}{', …' if counts[_MOST_SHOWN:] else '.'}"
