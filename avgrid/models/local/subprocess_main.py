"""The program that `subprocess_model.py` starts. It answers each line of JSON: options, then requests.

It runs under Python 3.10 or later, and imports nothing of avgrid.
"""

import json
import os
import sys
from collections.abc import Callable
from typing import Any

Reply = Callable[[str, "str | None"], "tuple[str, str]"]  # from text and a WAV file, to text and a status

_INTERLEAVED_SYSTEM = "Respond with interleaved text and audio."
_TURN_END, _AUDIO_START, _TEXT_END = 7, 128, 130  # as liquid-audio has them


def omnivinci(options: dict[str, Any]) -> Reply:
    import torch
    from transformers import AutoModel, AutoProcessor

    folder, dtype = options["folder"], getattr(torch, options["precision"])
    placed = "auto" if options["device"] == "cuda" else "cpu"
    net = AutoModel.from_pretrained(
        folder, trust_remote_code=True, torch_dtype=dtype, device_map=placed
    ).eval()
    processor = AutoProcessor.from_pretrained(folder, trust_remote_code=True)
    for config in (net.config, processor.config):
        config.audio_chunk_length = "max_3600"  # the makers' setting for sound of any length
    decoding = net.default_generation_config
    decoding.update(max_new_tokens=options["max_tokens"], max_length=10**8, do_sample=False)

    def reply(text: str, path: "str | None") -> tuple[str, str]:
        content = [{"type": "audio", "audio": path}] if path else []
        content.append({"type": "text", "text": text})
        turns = [{"role": "system", "content": options["system"]}] if options["system"] else []
        turns.append({"role": "user", "content": content})
        inputs = processor([processor.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)])
        (tokens,) = net.generate(  # it returns the new tokens alone
            input_ids=inputs.input_ids.to(options["device"]),
            media=getattr(inputs, "media", None),
            media_config=getattr(inputs, "media_config", None),
            generation_config=decoding,
        ).tolist()
        cut = len(tokens) >= options["max_tokens"] and tokens[-1] not in processor.tokenizer.all_special_ids
        return processor.tokenizer.decode(tokens, skip_special_tokens=True), "truncated" if cut else "ok"

    return reply


def lfm2_audio(options: dict[str, Any]) -> Reply:
    from pathlib import Path

    import soundfile
    import torch
    from liquid_audio import ChatState, LFM2AudioModel, LFM2AudioProcessor

    # A str would be taken for a name on the hub.
    folder, device, dtype = Path(options["folder"]), options["device"], getattr(torch, options["precision"])
    processor = LFM2AudioProcessor.from_pretrained(folder, device=device).eval()
    net = LFM2AudioModel.from_pretrained(folder, dtype=dtype, device=device).eval()
    _check_all_loaded(net, folder)
    most, interleaved = options["max_tokens"], bool(options["interleaved"])
    system = " ".join(filter(None, [options["system"], _INTERLEAVED_SYSTEM * interleaved]))

    def reply(text: str, path: "str | None") -> tuple[str, str]:
        chat = ChatState(processor, dtype=dtype)
        if system:
            chat.new_turn("system")
            chat.add_text(system)
            chat.end_turn()
        chat.new_turn("user")
        if path:
            samples, rate_hz = soundfile.read(path, dtype="float32")
            chat.add_audio(torch.from_numpy(samples)[None], rate_hz)
        if text:  # no text would become an empty tensor of floats, and turn all the tokens into floats
            chat.add_text(text)
        chat.end_turn()
        chat.new_turn("assistant")
        tokens: list[int] = []
        status = "ok"
        # Greedy by default. Frames of speech count as steps too, so the limit is kept here instead.
        steps = (net.generate_interleaved if interleaved else net.generate_sequential)(
            **chat, max_new_tokens=10**8
        )
        for token in (int(step) for step in steps if step.numel() == 1):
            if token in (_TURN_END, _TEXT_END) or (token == _AUDIO_START and not interleaved):
                break
            if len(tokens) == most:
                status = "truncated"
                break
            tokens.append(token)
        return processor.text.decode(tokens, skip_special_tokens=True), status

    return reply


def _check_all_loaded(net: Any, folder: Any) -> None:
    """liquid-audio leaves the tensors that a checkpoint lacks as they were drawn."""
    saved: set[str] = set()
    for path in folder.glob("*.safetensors"):
        with open(path, "rb") as file:
            saved.update(json.loads(file.read(int.from_bytes(file.read(8), "little"))))
    tensors = list(net.named_parameters(remove_duplicate=False))
    loaded = {tensor.data_ptr() for name, tensor in tensors if name in saved}  # a tied one is saved once
    if saved and (missing := [name for name, tensor in tensors if tensor.data_ptr() not in loaded]):
        raise ValueError(f"{folder} lacks {len(missing)} tensors, first {missing[0]}")


def main() -> None:
    # Models print as they load. That goes to the log, and the real output is kept for replies.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    reply = None
    for line in sys.stdin:
        message, result = json.loads(line), {}
        try:
            if reply is None:
                reply = {"omnivinci": omnivinci, "lfm2_audio": lfm2_audio}[message["type"]](message)
            else:
                result["text"], result["status"] = reply(message["text"], message["audio"])
        except Exception as error:
            result = {"error": f"{type(error).__name__}: {error}"[:400]}
        print(json.dumps(result), file=replies, flush=True)


if __name__ == "__main__":
    main()
