"""The only module that imports vLLM: an engine that contacts nothing, and is built anew after a fault."""

import contextlib
import dataclasses
import gc
import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from avgrid.errors import InputError, describe, suggestion
from avgrid.models.base import Answer, grouped
from avgrid.models.vllm import modes

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_NO_STATISTICS = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}
_UNLESS_SET = {
    # Otherwise vLLM finds its address with a socket aimed at a public server, and listens there.
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_SOCKET_IFNAME": _LOOPBACK,
    # In the worker's own process, the engine schedules repeatably and cannot outlive it holding a GPU.
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_LOGGING_LEVEL": "WARNING",
}
_MORE_ROOM = "Raise `max_model_len` in `engine`, or send fewer frames or pixels."
_FAULTS_IN_A_ROW = 12  # finding one bad cell among 1,024 by halving takes 11


@dataclass(frozen=True)
class Call:
    prompt: dict[str, Any]  # as `LLM.generate` takes it
    sampling: dict[str, Any]  # arguments of `SamplingParams`
    json_schema: dict[str, Any] | None = None
    adapter: str | None = None
    beside_a_picture: bool | None = None  # for Phi-4, which has a projector of sound for each case


@dataclass(frozen=True)
class Reply:
    answer: Answer
    tokens: Sequence[int] = ()
    read: int = 0  # the prompt's tokens, if it ran


class Engine:
    def __init__(
        self,
        options: Mapping[str, Any],
        device: str,
        adapters: Mapping[str, str] = {},
        repair: Callable[[Any], None] | None = None,
        trained_context: int | None = None,
    ) -> None:
        """`trained_context` is LongRoPE's, if the engine has room for more."""
        os.environ.update(_UNLESS_SET | dict(os.environ) | _NO_STATISTICS)  # before vLLM reads them
        from vllm import LLM, EngineArgs
        from vllm.lora.request import LoRARequest
        from vllm.platforms import current_platform

        known = {field.name for field in dataclasses.fields(EngineArgs)} | {
            *inspect.signature(LLM).parameters
        } - {"kwargs"}
        if unknown := [name for name in options if name not in known]:
            raise InputError(
                *(f"vLLM has no option '{name}' for `engine`. {_nearest(name, known)}" for name in unknown)
            )
        if device == "cpu" and not current_platform.is_cpu():
            raise InputError(
                "this build of vLLM needs a GPU, and the worker has none. "
                "Run it on a machine with one, or use `type: transformers` or `type: whisper`."
            )
        self._options, self._repair = dict(options), repair
        self._adapters = {
            name: LoRARequest(name, number, folder)
            for number, (name, folder) in enumerate(adapters.items(), 1)
        }
        self._trained_context = trained_context
        self._faults: list[str] = []
        self._llm: Any = None
        self._start()

    def _start(self) -> None:
        from vllm import LLM

        self._llm = LLM(**self._options)
        if self._repair:
            self._llm.apply_model(self._repair)
        if self._trained_context:
            self._scale(long=False)  # an engine that is built anew shares its table with the last

    def close(self) -> None:
        """Give back the engine's memory. The next call builds another."""
        llm, self._llm = self._llm, None
        if llm is not None:
            with contextlib.suppress(Exception):  # it may be broken in any way
                llm.llm_engine.engine_core.shutdown()

    def generate(self, calls: Sequence[Call]) -> list[Reply]:
        """A call that vLLM turns down fails alone. A fault in the engine is raised."""
        if len(self._faults) >= _FAULTS_IN_A_ROW:
            raise RuntimeError(
                f"vLLM failed {len(self._faults)} times in a row, first with {self._faults[0]}"
            )
        try:
            if self._llm is None:
                gc.collect()
                self._start()
            replies: dict[int, Reply] = {}
            for places in grouped(range(len(calls)), lambda place: calls[place].beside_a_picture):
                if (seen := calls[places[0]].beside_a_picture) is not None:
                    self._llm.apply_model(partial(modes.project_sound, beside_a_picture=seen))
                replies.update(zip(places, self._scaled([calls[place] for place in places]), strict=True))
        except Exception as error:
            # It would keep the failed requests, and hang or mix their outputs into the next call's.
            self._faults.append(describe(error))
            self.close()
            raise
        self._faults.clear()
        return [replies[place] for place in range(len(calls))]

    def _scaled(self, calls: Sequence[Call]) -> list[Reply]:
        """A prompt's length shows only once it has run. Most are on the same side as those before them."""
        replies = self._run(calls)
        if self._trained_context is None:
            return replies
        astray = [
            place
            for place, (call, reply) in enumerate(zip(calls, replies, strict=True))
            if reply.read
            and (reply.read + call.sampling["max_tokens"] > self._trained_context) != self._is_long
        ]
        if astray:
            self._scale(not self._is_long)
            for place, reply in zip(astray, self._run([calls[place] for place in astray]), strict=True):
                replies[place] = reply
            if 2 * len(astray) < len(calls):
                self._scale(not self._is_long)
        return replies

    def _scale(self, long: bool) -> None:
        self._llm.apply_model(partial(modes.scale_positions, long=long))
        self._llm.reset_prefix_cache()
        self._is_long = long

    def _run(self, calls: Sequence[Call]) -> list[Reply]:
        errors = [self._enqueue(call) for call in calls]
        outputs = self._llm.wait_for_completion(use_tqdm=False)  # in the order of their calls
        if len(outputs) != errors.count(None):
            raise RuntimeError(f"vLLM gave {len(outputs)} answers to {errors.count(None)} requests")
        return [
            _failed(error) if error else _reply(outputs.pop(0), call.sampling["max_tokens"])
            for call, error in zip(calls, errors, strict=True)
        ]

    def _enqueue(self, call: Call) -> str | None:
        from vllm.exceptions import VLLMClientError
        from vllm.sampling_params import SamplingParams, StructuredOutputsParams

        try:
            schema = None if call.json_schema is None else StructuredOutputsParams(json=call.json_schema)
            self._llm.enqueue(
                call.prompt,
                SamplingParams(**call.sampling, structured_outputs=schema),
                lora_request=self._adapters[call.adapter] if call.adapter else None,
                use_tqdm=False,
                tokenization_kwargs={"add_special_tokens": False},  # the template has written them
            )
        except (VLLMClientError, ValueError) as error:  # raised while preparing it, before the engine has it
            too_long = getattr(error, "parameter", None) == "input_tokens"
            return (
                f"the prompt is longer than the model's context. {_MORE_ROOM}"
                if too_long
                else describe(error)
            )
        return None


def _nearest(name: str, known: set[str]) -> str:
    offer = suggestion(name, known)
    return offer if offer.endswith("?") else "See vLLM's list of engine arguments."  # there are hundreds


def _failed(error: str, read: int = 0) -> Reply:
    return Reply(Answer(status="failed", error=error), read=read)


def _reply(output: Any, max_tokens: int) -> Reply:
    (reply,) = output.outputs
    read, written = len(output.prompt_token_ids), len(reply.token_ids)
    if reply.finish_reason not in ("stop", "length"):
        return _failed(f"vLLM ended the answer with '{reply.finish_reason}'")
    if reply.finish_reason == "length" and written < max_tokens:
        # Not the model's behaviour: scoring it would charge longer clips and larger pictures with errors.
        return _failed(f"a prompt of {read} tokens left room for only {written} more. {_MORE_ROOM}", read)
    answer = Answer(
        reply.text.strip(),
        "ok" if reply.finish_reason == "stop" else "truncated",
        finish_reason=reply.finish_reason,
        input_tokens=read,
        output_tokens=written,
    )
    return Reply(answer, reply.token_ids, read)
