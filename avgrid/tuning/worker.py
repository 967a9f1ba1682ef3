"""One worker's part of a tuning: transformers' Trainer, from the latest checkpoint to the model's folder."""

import math
import os
import shutil
import tempfile
import time
from typing import Any

import torch
import transformers
from safetensors.torch import load_file

from avgrid import files, owned
from avgrid.engine.training import Member
from avgrid.errors import InputError
from avgrid.study import heard
from avgrid.tuning import learner as learners
from avgrid.tuning.batches import Batches
from avgrid.tuning.checkpoints import WEIGHTS, Checkpoints
from avgrid.tuning.folder import MODEL
from avgrid.tuning.job import Began, Job, Refused, Stepped, best_of
from avgrid.tuning.validate import validate

CHECKPOINT_EVERY_S = 300.0  # and after each validation
_WARM_UP = 0.1  # of the steps


def work(job: Job, member: Member) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        with tempfile.TemporaryDirectory(prefix="avgrid-tune-") as scratch:
            _Training(job, member, scratch).run()
    except InputError as error:
        member.tell(Refused(error.problems))
    except torch.OutOfMemoryError:
        remedy = "Raise --accumulate" + (", or tune without --whole." if job.options.whole else ".")
        member.tell(Refused([f"{job.options.clips_a_pass} clips at once do not fit the memory. {remedy}"]))


def _seed(*parts: int) -> None:
    transformers.set_seed(int(files.digest(parts)[:8], 16))


class _Trainer(transformers.Trainer):
    batches: Batches
    loss = 0.0  # of this worker's passes since the step began

    def get_train_dataloader(self) -> Batches:
        return self.batches

    def training_step(self, *args: Any, **options: Any) -> torch.Tensor:
        loss = super().training_step(*args, **options)
        self.loss += loss.item()
        return loss


class _Training(transformers.TrainerCallback):
    """Random numbers are seeded again at each step, so a checkpoint needs none of their states."""

    def __init__(self, job: Job, member: Member, scratch: str) -> None:
        self._job, self._member, self._scratch = job, member, scratch
        self._checkpoints = Checkpoints(job.out)
        self._state = self._checkpoints.latest()
        self._history = list(self._state.history)
        if member.on_gpu:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True)
        _seed(job.options.seed)
        self._learner = learners.of(job)
        self._saved_at = self._stepped_at = time.monotonic()

    def run(self) -> None:
        first = self._state.step
        if first < self._job.steps:
            self._trainer = _Trainer(model=self._learner, args=self._arguments(), callbacks=[self])
            self._trainer.remove_callback(transformers.PrinterCallback)
            self._trainer.batches = Batches(self._job, self._learner, self._member.rank, first)
            resumed = os.path.join(self._scratch, "resumed")
            if first:
                self._checkpoints.fetch(self._state, first, resumed)
            self._trainer.train(resume_from_checkpoint=resumed if first else None)
        if self._member.rank == 0 and self._state.step == self._job.steps:
            self._write_model()

    def _arguments(self) -> transformers.TrainingArguments:
        options, on_gpu = self._job.options, self._member.on_gpu
        return transformers.TrainingArguments(
            output_dir=self._scratch,
            max_steps=self._job.steps,
            per_device_train_batch_size=options.clips_a_pass,
            gradient_accumulation_steps=options.accumulate,
            learning_rate=options.rate,
            warmup_steps=int(_WARM_UP * self._job.steps),
            use_cpu=not on_gpu,
            bf16=on_gpu and torch.cuda.is_bf16_supported(including_emulation=False),
            # Some networks drop layers at random. It also keeps DDP from regrouping its sums after the
            # first step, which a resumed training would do at another point.
            ddp_find_unused_parameters=True,
            ddp_broadcast_buffers=False,
            ignore_data_skip=True,  # the batches start at the right step by themselves
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )

    def _tell(self, message: object) -> bool:
        return self._member.rank == 0 and self._member.tell(message)

    def _validate(self, step: int) -> None:
        self._history.append(validate(self._job, self._learner, self._member, step))
        self._tell(self._history[-1])

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        device = torch.cuda.get_device_name(args.device) if self._member.on_gpu else "CPU"
        self._tell(Began(state.global_step, device))
        if not self._history:
            self._validate(0)
        self._stepped_at = time.monotonic()

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        _seed(self._job.options.seed, state.global_step, self._member.rank)
        self._trainer.loss = 0.0

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        step, now = state.global_step, time.monotonic()
        (loss,) = self._summed([self._trainer.loss / self._member.workers], args.device)
        if not math.isfinite(loss):
            raise InputError(f"the loss is no number at step {step}. Lower --learning-rate, in a new --out.")
        stop = self._tell(Stepped(step, loss, now - self._stepped_at))
        is_due = now - self._saved_at >= CHECKPOINT_EVERY_S
        stop, is_due = map(bool, self._summed([stop, is_due], args.device))
        if self._job.is_validated(step):
            self._validate(step)
        control.should_save = stop or is_due or self._job.is_validated(step)
        control.should_training_stop |= stop
        self._stepped_at = time.monotonic()

    def _summed(self, values: list[float], device: torch.device) -> list[float]:
        """Over the workers, which must all take the same decisions."""
        if self._member.workers == 1:
            return values
        shared = torch.tensor(values, dtype=torch.float32, device=device)
        torch.distributed.all_reduce(shared)
        return shared.tolist()

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        folder = os.path.join(self._scratch, f"checkpoint-{state.global_step}")
        if self._member.rank == 0:
            self._state = self._checkpoints.commit(self._state, state.global_step, self._history, folder)
        shutil.rmtree(folder, ignore_errors=True)
        self._saved_at = self._stepped_at = time.monotonic()

    def _write_model(self) -> None:
        best = os.path.join(self._scratch, "best")
        self._checkpoints.fetch(self._state, best_of(self._history).step, best, weights_only=True)
        self._learner.cpu().load_state_dict(load_file(os.path.join(best, WEIGHTS)), strict=False)
        # Without its config.json no model loads, so none can be audited without the record of its clips.
        with owned.Folder(self._job.out).replacing(last=f"{MODEL}/config.json") as made:
            self._learner.save(os.path.join(made, MODEL))
            files.write(os.path.join(made, MODEL, heard.FILE), self._job.heard.model_dump_json().encode())
