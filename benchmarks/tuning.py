"""Fine-tuning Whisper with `avgrid tune`, beside a plain script for transformers' Trainer and peft."""

import csv
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import avgrid
from avgrid.stimuli.media import audio
from benchmarks.support import Bench, Figure, apart, networks, speech, timed

_LAYERS = ["q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2"]


def ours(table: Path, out: str, name: str, batch_size: int) -> float:
    options = {"epochs": 1, "batch_size": batch_size, "validation": 0.001, "test": 0.001}
    tuned = avgrid.tune(table, out, model=name, language="en", quiet=True, **options)
    assert tuned.clips_per_s
    return tuned.clips_per_s


def plain(rows: list[dict[str, str]], out: str, name: str, batch_size: int) -> float:
    """The same LoRA on the same clips. Their features are made beforehand, which is not timed."""
    import peft
    import torch
    import transformers as hf

    processor = hf.WhisperProcessor.from_pretrained(name, language="en", task="transcribe")
    net = hf.WhisperForConditionalGeneration.from_pretrained(name, dtype=torch.float32)
    net = peft.get_peft_model(net, peft.LoraConfig(r=16, lora_alpha=32, target_modules=_LAYERS))
    examples = []
    for row in rows:
        sound = audio.to_float(audio.decode(Path(row["audio"]).read_bytes(), row["audio"]))
        heard = processor(audio=sound, sampling_rate=audio.RATE_HZ, return_tensors="pt")["input_features"]
        examples.append((heard[0], torch.tensor(processor.tokenizer(row["text"]).input_ids[1:])))

    def collate(some: list[Any]) -> dict[str, Any]:
        features, labels = zip(*some, strict=True)
        padded = torch.nn.utils.rnn.pad_sequence(list(labels), batch_first=True, padding_value=-100)
        return {"input_features": torch.stack(features), "labels": padded}

    moments = []

    class Clock(hf.TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            moments.append(time.perf_counter())

        on_step_end = on_train_begin

    arguments = hf.TrainingArguments(
        out,
        num_train_epochs=1,
        per_device_train_batch_size=batch_size,
        learning_rate=5e-4,
        bf16=torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False),
        dataloader_pin_memory=torch.cuda.is_available(),
        remove_unused_columns=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = hf.Trainer(net, arguments, collate, examples, callbacks=[Clock()])
    trainer.remove_callback(hf.PrinterCallback)
    trainer.train()
    net.merge_and_unload().save_pretrained(out)
    return len(rows) / (moments[-1] - moments[0])


def run(bench: Bench) -> Iterator[Figure]:
    os.environ.update(TRANSFORMERS_VERBOSITY="error", HF_HUB_DISABLE_PROGRESS_BARS="1")
    name, device = bench.size("model", "openai/whisper-tiny", "openai/whisper-tiny"), networks.device()
    batch_size = bench.size("batch", 4 if device == "cpu" else 8, 1)
    count = batch_size * bench.size("steps", 6 if device == "cpu" else 100, 1)
    kind, clips = speech.clips()
    with open(table := bench.folder / "clips.csv", "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["clip_id", "audio", "text", "speaker"])
        for number in range(count + 2):  # one each for validation and test
            clip, path = clips[number % len(clips)], bench.folder / f"{number}.wav"
            pcm = audio.decode(Path(clip["audio"]).read_bytes(), clip["audio"])
            path.write_bytes(audio.wav_file(pcm[number:]))  # `tune` leaves out copies of held-out clips
            writer.writerow([number, path, clip["text"], number])

    with tempfile.TemporaryDirectory(dir=bench.folder) as out:
        our_s, rate = timed(lambda: apart(ours, table, f"{out}/ours", name, batch_size))
        with open(f"{out}/ours/training.csv", newline="", encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        assert len(rows) == count
        their_s, baseline = timed(lambda: apart(plain, rows, f"{out}/plain", name, batch_size))
    yield Figure(
        f"training steps of a LoRA of {name} on {device}, {count} {kind} in batches of {batch_size}",
        rate,
        "clips/s",
        beside="a plain Trainer script",
        baseline=baseline,
        at_least=0.8,
        note=f"From start to end {our_s:.0f} s against {their_s:.0f} s: `tune` also starts Ray, validates "
        "twice and writes a checkpoint.",
    )
