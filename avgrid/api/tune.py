"""Fine-tuning a recogniser, and writing the study that audits the result."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from rich.console import Console

from avgrid import files, owned, signals, terminal
from avgrid.engine.ray import shared_paths
from avgrid.errors import InputError
from avgrid.files import Path
from avgrid.runs import lease
from avgrid.tuning import folder, source, start
from avgrid.tuning.checkpoints import Checkpoints
from avgrid.tuning.job import Validation, best_of
from avgrid.tuning.options import Options
from avgrid.tuning.prepare import Prepared, prepare, require_libraries
from avgrid.tuning.progress import TuningProgress
from avgrid.tuning.split import PARTS


@dataclass(frozen=True, kw_only=True)
class Tuned:
    speakers: dict[str, dict[str, int]]  # by group, then by part
    steps: int
    notes: list[str]
    # The rest is None or empty after a dry run.
    model: str | None = None  # its folder
    study: str | None = None  # the file that sets it against its base
    chosen_step: int | None = None
    beats_base: bool | None = None  # whether its worst group's validation WER is lower than the base's
    validation: dict[int, dict[str, float]]  # each group's WER in percent, by step. Step 0 is the base
    clips_per_s: float | None = None  # in this call's training steps


def tune(
    clips: Any,
    out: Path,
    *,
    model: Path | None = None,
    language: str | None = None,
    by: str | Sequence[str] = (),
    whole: bool = False,
    rank: int = 16,
    epochs: float = 3,
    batch_size: int = 8,
    accumulate: int = 1,
    learning_rate: float | None = None,
    validation: float = 0.15,
    test: float = 0.25,
    weights: Mapping[str, float] | None = None,
    balance: bool = False,
    augment: bool = False,
    validate_every: int | None = None,
    seed: int = 0,
    workers: int = 1,
    gpus: int | None = None,
    dry_run: bool = False,
    quiet: bool = False,
) -> Tuned:
    """Fine-tune a Whisper or a CTC recogniser into the folder `out`, or resume that there.

    `clips` is a clips table, or a study that has one. Ctrl-C and SIGTERM write a checkpoint, and then raise
    `KeyboardInterrupt`. `RunStopped` means that the workers failed again and again.
    """
    out, console = files.absolute(out), Console(stderr=True, quiet=quiet)
    options = Options.of(
        whole=whole,
        rank=rank,
        epochs=epochs,
        batch_size=batch_size,
        accumulate=accumulate,
        learning_rate=learning_rate,
        validation=validation,
        test=test,
        weights=dict(weights or {}),
        balance=balance,
        augment=augment,
        validate_every=validate_every,
        seed=seed,
        workers=workers,
    )
    if gpus not in (None, 0, 1):
        raise InputError("--gpus is 0 or 1 for each worker. To use more GPUs, raise --workers.")
    require_libraries()
    shared_paths.refuse_temporary(out)
    by = [name.strip() for each in ([by] if isinstance(by, str) else by) for name in each.split(",")]
    with signals.interruptible():
        before = folder.earlier(out)
        given = source.read(clips, os.fspath(model) if model else None, language, by)
        ready = prepare(given, options, out, dict(before.pins) if before else {})
        if before:
            before.check_same(ready.record, out)
        _show_parts(ready, console)
        if dry_run:
            return Tuned(speakers=ready.speakers(), steps=ready.job.steps, notes=ready.notes, validation={})
        history, clips_per_s = _train(ready, gpus, console)
    return _result(ready, history, clips_per_s, console)


def _train(ready: Prepared, gpus: int | None, console: Console) -> tuple[list[Validation], float | None]:
    out, checkpoints = ready.job.out, Checkpoints(ready.job.out)
    with ExitStack() as stack:
        try:
            stack.enter_context(lease.hold(out, partial(terminal.say, console)))
        except OSError as error:
            raise InputError(f"{out} cannot be written ({error}). Give another folder.") from error
        record = folder.earlier(out) or ready.record  # as it is now that no other driver can change it
        record.check_same(ready.record, out)
        if record.history and files.exists(files.join(out, folder.MODEL, "config.json")):
            checkpoints.clear()
            return record.history, None
        ready.record.save(out)
        job = ready.write_parts()
        owned.Folder(out).check([folder.STUDY, folder.HISTORY])
        with TuningProgress(console, job) as progress, signals.deferred():
            start.train(job, gpus, progress.hear)
        state = checkpoints.latest()
        if state.step < job.steps:
            raise signals.RunStopped("the workers ended before the last step")
        owned.write(files.join(out, folder.STUDY), ready.study)
        chosen = best_of(state.history).step
        owned.write(files.join(out, folder.HISTORY), folder.history_table(state.history, chosen))
        ready.record.model_copy(update={"history": state.history}).save(out)
        checkpoints.clear()
        return state.history, progress.clips_per_s


def _show_parts(ready: Prepared, console: Console) -> None:
    rows = [[group or "(none)", *counts.values()] for group, counts in ready.speakers().items()]
    rows.append(["clips", *(f"{len(ready.parts[part]):,}" for part in PARTS)])
    terminal.print_table(console, "Speakers", ["group"], PARTS, rows)
    for note in ready.notes:
        terminal.say(console, f"Note: {note}")


def _result(ready: Prepared, history: list[Validation], rate: float | None, console: Console) -> Tuned:
    base, best, notes = history[0], best_of(history), list(ready.notes)
    rows = [[group, f"{wer:.1f}", f"{best.rates[group]:.1f}"] for group, wer in base.rates.items()]
    terminal.print_table(console, "Validation WER (%)", ["group"], ["base", f"step {best.step:,}"], rows)
    if worse := [group for group, wer in best.rates.items() if wer > base.rates[group]]:
        notes.append(f"On the validation speakers the model is worse than its base for: {', '.join(worse)}.")
    if best.worst >= base.worst:
        notes.append(
            "No checkpoint's worst group did better than the base's, so this model is no repair. "
            "Try more clips, more --epochs or another --learning-rate."
        )
    for note in notes[len(ready.notes) :]:
        terminal.say(console, f"Note: {note}")
    return Tuned(
        speakers=ready.speakers(),
        steps=ready.job.steps,
        notes=notes,
        model=files.join(ready.job.out, folder.MODEL),
        study=files.join(ready.job.out, folder.STUDY),
        chosen_step=best.step,
        beats_base=best.worst < base.worst,
        validation={each.step: each.rates for each in history},
        clips_per_s=rate,
    )
