"""`type: python`: a function from a `Request` to a string or an `Answer`, in a file or given as itself."""

import asyncio
import functools
import inspect
from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import Field, PlainSerializer, PlainValidator, PrivateAttr, TypeAdapter, ValidationInfo

from avgrid.errors import InputError
from avgrid.hub import Pins
from avgrid.models.base import Answer, Answerer, Input, Request
from avgrid.models.own.base import OneAtATime, secrets_in
from avgrid.models.own.parcel import Live, Parcel
from avgrid.settings import File, Version
from avgrid.user_code.functions import split_reference
from avgrid.user_code.script import Script

_ONE_ARGUMENT = "must take one argument, an avgrid.Request. Give any others a default."


def _parse(given: Any, info: ValidationInfo) -> str | Live:
    if isinstance(given, str):
        path, name = split_reference(given)
        return f"{TypeAdapter(File).validate_python(path, context=info.context)}:{name}"
    if isinstance(given, type):
        raise ValueError(f"{given.__name__} is a class. Give an instance of it.")
    if not callable(given):
        raise ValueError("give a file and the name of a function in it, as in mine.py:transcribe.")
    inner = _innermost(given)
    return Live(given, getattr(inner, "__name__", type(inner).__name__))


def _innermost(function: Any) -> Any:
    return _innermost(function.func) if isinstance(function, functools.partial) else function


class Function(OneAtATime):
    type: Literal["python"] = "python"
    function: Annotated[Any, PlainValidator(_parse, json_schema_input_type=str), PlainSerializer(str)]
    """A file and a function in it, as in my_asr.py:transcribe."""
    inputs: list[Input] = Field(["audio"], min_length=1)
    """The fields of the request that it reads. By default `audio`; `text` for a judge, and `text` and `image`
    for a cascade's second model."""
    version: Version | None = None
    """Stands for all that avgrid cannot see. Change it when the answers would change."""

    _code: Script | Parcel = PrivateAttr()

    def identify(self, pins: Pins) -> dict[str, Any]:
        if isinstance(self.function, Live):
            self._code, name, folders = self._packed(), self.function.name, []
            self._unkeyed, self._secrets = self._code.unkeyed, self._code.secrets
        else:
            self._code = Script(self.function, self.runs_here())
            _check_arguments(self._code)
            secrets = (secret for named in self._code.named_texts for secret in secrets_in(*named))
            self._secrets = {secret for secret in secrets if len(secret) >= 8}
            name, folders = self._code.name, self._code.folders[:1]
            self._unkeyed = "".join(folders)
        code = self._code
        named, environment = self._identify_surroundings(code.texts, folders, has_version=bool(self.version))
        identity = {"type": self.type, "function": name, "code": code.digest(), **environment}
        identity |= self._identify_files([*named, *code.modules.compiled])
        if self.version:
            return identity | {"version": self.version}
        path = [code.path] if isinstance(code, Script) else []
        return self._with_reads(identity, code.folders, code.texts, [*path, *code.modules.paths()])

    def _packed(self) -> Parcel:
        function = self.function.value
        try:
            with suppress(ValueError):  # a compiled function may not tell
                inspect.signature(function, follow_wrapped=False).bind(None)
        except TypeError:
            raise InputError(f"{self.function.name} {_ONE_ARGUMENT}") from None
        parcel = Parcel(function, {"": function}, [getattr(_innermost(function), "__module__", None) or ""])
        if not self.version:
            parcel.check_counted('Give a `version`, as in {"type": "python", "function": …, "version": "1"}')
        return parcel

    def consumes(self) -> Set[Input]:
        return set(self.inputs)

    def load(self, device: str) -> Answerer:
        running = self._running()
        with self._loading(), running():
            function = self._code.load()
        loop = functools.cache(asyncio.new_event_loop)  # one, since clients stay bound to their first

        def answer(requests: Sequence[Request]) -> list[Answer]:
            with running():
                return [_answer(function, request, loop) for request in requests]

        return answer


def _check_arguments(script: Script) -> None:
    if node := script.definition:
        taken = node.args.posonlyargs + node.args.args
        needs_more = len(taken) - len(node.args.defaults) > 1 or None in node.args.kw_defaults
        if needs_more or not (taken or node.args.vararg):
            raise InputError(f"{script.path}, line {node.lineno}: {script.name} {_ONE_ARGUMENT}")


def _answer(function: Any, request: Request, loop: Callable[[], asyncio.AbstractEventLoop]) -> Answer:
    said = function(request)
    if inspect.isawaitable(said):
        said = loop().run_until_complete(said)
    if not isinstance(said, str | Answer):
        raise TypeError(f"the function must return a str or an avgrid.Answer, not {type(said).__name__}")
    return Answer(str(said)) if isinstance(said, str) else said
