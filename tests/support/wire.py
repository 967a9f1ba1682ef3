"""One call through a real client, and the bodies that servers answer it with."""

import asyncio

import numpy as np

from avgrid import files
from avgrid.models.base import Request
from avgrid.models.registry import find_kind
from avgrid.models.services.client import Message
from support.loopback import Raw

PRICES = {"input": 1, "output": 10, "audio": 3}
USAGE = {"prompt_tokens": 10, "completion_tokens": 2}
COUNTS = {"promptTokenCount": 10, "candidatesTokenCount": 2}


def ask(settings, request=None):
    """One call's answer, or its trouble."""
    model, _ = identified(settings)
    request = request or Request(text="say", audio=np.zeros(1600, np.float32))

    async def call():
        client = model.connect(model.read_key())
        try:
            return await client.ask(Message.of(request, 8))
        except Exception as raised:
            return client.call_error(raised)
        finally:
            await client.close()

    return asyncio.run(call())


def ok(body):
    return Raw(200, body)


def chat(content="hello", reason="stop", usage=USAGE, inside=(), **beside):
    choice = {"message": {"role": "assistant", "content": content}, "finish_reason": reason, **dict(inside)}
    return {"choices": [choice], "usage": usage, **beside}


def gemini(text="hello", reason="STOP", usage=COUNTS, inside=(), **beside):
    candidate = {"content": {"parts": [{"text": text}]}, "finishReason": reason, **dict(inside)}
    return {"candidates": [candidate], "usageMetadata": usage, **beside}


def identified(settings):
    model = find_kind(settings["type"]).model_validate(settings)
    return model, model.identify({})


def key(**settings):
    return files.digest(identified({"type": "openai", "model": "m"} | settings)[1])
