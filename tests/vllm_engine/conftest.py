from importlib.util import find_spec

import pytest


@pytest.fixture(scope="session", autouse=True)
def _needs_the_engine():
    if find_spec("vllm") is None:
        pytest.skip("needs vLLM's own environment: run `make test-vllm`")


@pytest.fixture
def outputs(monkeypatch):
    """vLLM's own outputs for every request of the test, with the likeliest tokens of each step."""
    from vllm import LLM

    seen, enqueue, wait = [], LLM.enqueue, LLM.wait_for_completion

    def with_logprobs(llm, prompt, sampling, **options):
        sampling.logprobs = 20
        return enqueue(llm, prompt, sampling, **options)

    def recorded(llm, **options):
        seen.extend(finished := wait(llm, **options))
        return finished

    monkeypatch.setattr(LLM, "enqueue", with_logprobs)
    monkeypatch.setattr(LLM, "wait_for_completion", recorded)
    return seen
