"""`avgrid tune`."""

import shlex
from typing import Annotated, Any

import typer

import avgrid
from avgrid.cli.common import Exit, JsonOption, print_json, warn
from avgrid.errors import InputError, printable
from avgrid.signals import RunStopped

_GOES_ON = "The latest checkpoint is kept, and the same command goes on from it."


def _option(panel: str, text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel)


def tune(
    clips: Annotated[
        str,
        typer.Argument(metavar="CLIPS", help="A clips table, or a study that has one.", show_default=False),
    ],
    out: Annotated[str, typer.Option(metavar="DIR", help="The tuning's folder: new, or one to resume.")],
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="A model of the study, a hub name or a folder.")
    ] = None,
    language: Annotated[str | None, typer.Option(metavar="CODE", help="For Whisper, such as en.")] = None,
    by: Annotated[
        list[str] | None,
        _option("Speakers", "The attributes that make groups. By default, a study's first.", "COL,COL"),
    ] = None,
    validation: Annotated[
        float, _option("Speakers", "The share that chooses the checkpoint.", "SHARE")
    ] = 0.15,
    test: Annotated[float, _option("Speakers", "The share that is kept for the audit.", "SHARE")] = 0.25,
    weight: Annotated[
        list[str] | None,
        _option("Speakers", "Draw a group's clips N times as often. May be repeated.", "GROUP=N"),
    ] = None,
    balance: Annotated[
        bool, _option("Speakers", "Give each group an equal share.", None, "--balance")
    ] = False,
    whole: Annotated[bool, _option("Training", "Train all weights, not a LoRA.", None, "--whole")] = False,
    rank: Annotated[int, _option("Training", "The LoRA's rank.", "N")] = 16,
    epochs: Annotated[float, _option("Training", "Passes over the training clips.", "N")] = 3,
    batch_size: Annotated[int, _option("Training", "Clips a step, over all workers.", "N")] = 8,
    learning_rate: Annotated[
        float | None, _option("Training", "By default 5e-4, or 2e-5 with --whole.", "RATE")
    ] = None,
    augment: Annotated[
        bool, _option("Training", "Also train in the study's levels of noise.", None, "--augment")
    ] = False,
    validate_every: Annotated[int | None, _option("Training", "By default, once an epoch.", "STEPS")] = None,
    seed: Annotated[int, _option("Training", "Fixes the split and the training.", "N")] = 0,
    workers: Annotated[int, _option("Machines", "Copies of the model that share each batch.", "N")] = 1,
    gpus: Annotated[int | None, _option("Machines", "For each worker. By default 1, if any.", "0|1")] = None,
    accumulate: Annotated[int, _option("Machines", "Cut a batch into N passes, to save memory.", "N")] = 1,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the input and show the split only.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Fine-tune a Whisper or a CTC recogniser, and write a study that sets it against its base."""
    try:
        tuned = avgrid.tune(
            clips,
            out,
            model=model,
            language=language,
            by=by or (),
            whole=whole,
            rank=rank,
            epochs=epochs,
            batch_size=batch_size,
            accumulate=accumulate,
            learning_rate=learning_rate,
            validation=validation,
            test=test,
            weights=dict(map(_weight, weight or ())),
            balance=balance,
            augment=augment,
            validate_every=validate_every,
            seed=seed,
            workers=workers,
            gpus=gpus,
            dry_run=dry_run,
        )
    except (RunStopped, KeyboardInterrupt) as stop:
        for reason in stop.args if isinstance(stop, RunStopped) else ["it was interrupted"]:
            warn(f"Stopped early: {reason}")
        warn(_GOES_ON)
        raise typer.Exit(Exit.INCOMPLETE) from None
    if as_json:
        print_json(tuned)
    elif tuned.study:
        from avgrid import files

        run = shlex.join(
            ["avgrid", "run", tuned.study, "--out", files.join(files.parent(tuned.study), "audit")]
        )
        typer.echo(printable(f"Wrote {tuned.model}, from step {tuned.chosen_step:,} of {tuned.steps:,}."))
        if not tuned.beats_base:
            typer.echo("In validation, its worst group did no better than the base's.")
        typer.echo(printable(f"To set it against its base on the test speakers: {run}"))
    else:
        typer.echo(f"The input is fit for {tuned.steps:,} steps of training. Nothing was written.")


def _weight(given: str) -> tuple[str, float]:
    group, _, number = given.rpartition("=")
    try:
        if group.strip():
            return group.strip(), float(number)
    except ValueError:
        pass
    raise InputError(f"--weight {given} is not a group and a number. Write it as in --weight indian=2.")


COMMANDS = {"tune": tune}
