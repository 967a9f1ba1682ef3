"""A tiny text model on the real engine: decoding, limits, faults and adapters."""

import json
from contextlib import closing

import pytest
import torch
from safetensors.torch import save_file

from avgrid.errors import InputError
from avgrid.models.vllm.engine import Call, Engine
from support import tiny_chat
from support.on_vllm import planned, request

pytestmark = [pytest.mark.vllm, pytest.mark.slow]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    tiny_chat.text_only(folder)
    return folder


@pytest.fixture(scope="module")
def greedy(folder):
    chat = planned(folder, {"max_model_len": 128}, max_tokens=4).load("cpu")
    with closing(chat.engine):
        yield chat


@pytest.fixture
def chat_with(folder, greedy, monkeypatch):
    """Other decoding settings on the same engine, which takes seconds to start."""
    monkeypatch.setattr("avgrid.models.vllm.engine.Engine", lambda *_: greedy.engine)
    return lambda **settings: planned(folder, **settings).load("cpu")


def test_a_batch_is_decoded_as_transformers_decodes_each_prompt(greedy, outputs, tmp_path):
    tokenizer, net = tiny_chat.text_only(tmp_path)
    texts = [f"Rate reply {n}" + "!" * n for n in range(11)]  # vLLM numbers requests with text
    expected = []
    for text in texts:
        inputs = tokenizer.apply_chat_template(
            [{"role": "user", "content": text}], add_generation_prompt=True, return_tensors="pt"
        )
        read = inputs["input_ids"].shape[1]
        tokens = net.generate(**inputs, max_new_tokens=4, do_sample=False)[0, read:]
        expected.append((read, tokens.tolist()))
    answers = greedy([request(text) for text in texts])
    replies = [output.outputs[0] for output in outputs]
    assert [(a.input_tokens, r.token_ids) for a, r in zip(answers, replies, strict=True)] == expected
    assert [answer.text for answer in answers] == [reply.text.strip() for reply in replies]
    assert [a.status == "truncated" for a in answers] == [
        tokens[-1] != tokenizer.eos_token_id for _, tokens in expected
    ]


def test_a_schema_constrains_its_own_request_alone(chat_with):
    schema = {
        "type": "object",
        "properties": {"best": {"enum": ["A", "B"]}},
        "required": ["best"],
        "additionalProperties": False,
    }
    bound, free, impossible = chat_with(max_tokens=16)(
        [request(json_schema=schema), request(), request(json_schema={"type": "no such type"})]
    )
    assert bound.status == "ok" and json.loads(bound.text) in ({"best": "A"}, {"best": "B"})
    assert "best" not in free.text and impossible.status == "failed"


def test_a_draw_depends_on_its_cell_and_repeat_and_not_on_its_batch(chat_with, outputs):
    sampling = chat_with(max_tokens=3, temperature=1.5)
    sampling([request(repeat=0), request(repeat=1), request("Another")])
    sampling([request(repeat=1)])
    first, second, _, second_alone = (output.outputs[0].token_ids for output in outputs)
    assert first != second == second_alone


def test_a_prompt_that_does_not_fit_fails_alone(greedy):
    too_long, cramped, fine = greedy([request("a" * 200), request("a" * 107), request()])
    assert too_long.status == cramped.status == "failed" and fine.status == "truncated"
    assert "max_model_len" in too_long.error and "max_model_len" in cramped.error


def test_after_a_fault_a_new_engine_gives_the_same_answers(greedy, monkeypatch):
    before = greedy([request("One")])

    def out_of_memory():
        raise MemoryError

    monkeypatch.setattr(greedy.engine._llm.llm_engine, "step", out_of_memory)
    with pytest.raises(MemoryError):
        greedy([request("Two"), request("Three")])
    assert greedy([request("One")]) == before


def test_phis_sound_takes_the_projector_that_its_request_needs(greedy, monkeypatch):
    """vLLM's own methods for Phi-4, around an encoder that says which projector it was asked for."""
    from vllm.model_executor.models.phi4mm import Phi4MMForCausalLM

    class Encoder(torch.nn.Linear):
        def forward(self, features, audio_projection_mode):
            return audio_projection_mode

    phi = object.__new__(Phi4MMForCausalLM)
    torch.nn.Module.__init__(phi)
    phi.embed_tokens_extend, seen = Encoder(1, 1), []
    enqueue = greedy.engine._enqueue

    def with_sound(call):
        seen.append((call.beside_a_picture, *phi.embed_multimodal(input_audio_embeds=torch.zeros(1, 4, 80))))
        return enqueue(call)

    monkeypatch.setattr(greedy.engine._llm, "apply_model", lambda change: change(phi))
    monkeypatch.setattr(greedy.engine, "_enqueue", with_sound)
    calls = [
        Call({"prompt_token_ids": [5] * length}, {"max_tokens": 1}, beside_a_picture=length != 2)
        for length in (1, 2, 3)
    ]
    assert [reply.read for reply in greedy.engine.generate(calls)] == [1, 2, 3]
    assert seen == [(True, "vision"), (True, "vision"), (False, "speech")]


def test_a_misspelt_engine_option_is_named(folder):
    with pytest.raises(InputError, match=r"no option 'max_model_length'.*Did you mean 'max_model_len'"):
        planned(folder, {"max_model_length": 64}).load("cpu")


def test_each_request_of_a_batch_gets_the_adapter_that_it_names(folder, tmp_path, outputs):
    """The path that Phi-4's speech and vision adapters take, against weights merged by hand."""
    tokenizer, _ = tiny_chat.text_only(tmp_path)
    tokens, layer = tokenizer("Say")["input_ids"], "model.layers.0.self_attn.o_proj"
    expected = []
    for seed, name in enumerate(["speech", "vision", None]):
        _, net = tiny_chat.text_only(tmp_path)
        if name:
            down, up = torch.randn(2, 8, 64, generator=torch.Generator().manual_seed(seed)) / 8
            net.get_submodule(layer).weight.data += up.T @ down
            (adapter := tmp_path / name).mkdir()
            config = {"r": 8, "lora_alpha": 8, "target_modules": ["o_proj"]}
            (adapter / "adapter_config.json").write_text(json.dumps(config))
            parts = {"A": down.clone(), "B": up.T.contiguous()}
            tensors = {f"base_model.model.{layer}.lora_{part}.weight": t for part, t in parts.items()}
            save_file(tensors, adapter / "adapter_model.safetensors")
        expected.append(net(torch.tensor([tokens])).logits[0, -1].log_softmax(-1).max().item())
    options = planned(folder, {"enable_lora": True, "max_loras": 2})._engine_options("cpu")
    with closing(Engine(options, "cpu", {n: str(tmp_path / n) for n in ("speech", "vision")})) as engine:
        greedily = {"max_tokens": 1, "temperature": 0}
        engine.generate(
            [Call({"prompt_token_ids": tokens}, greedily, adapter=n) for n in ("speech", "vision", None)]
        )
    assert len({round(value, 2) for value in expected}) == 3
    assert [o.outputs[0].cumulative_logprob for o in outputs] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("family", ["Mistral", "Phi3"], ids=["vLLM's layers", "transformers' layers"])
def test_each_prompt_gets_the_position_scaling_of_its_own_length(tmp_path, outputs, family):
    """LongRoPE, as in Phi-4, against transformers, which also chooses for each sequence."""
    tokenizer, net = tiny_chat.long_rope(tmp_path, family)
    texts = ["Short", "Long " * 14, "Brief"]
    expected = {}
    for text in texts:
        turns = [{"role": "user", "content": text}]
        tokens = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt")[
            "input_ids"
        ]
        expected[tuple(tokens[0].tolist())] = net(tokens).logits[0, -1].log_softmax(-1).max().item()
    chat = planned(tmp_path, {"max_model_len": 128}, max_tokens=1).load("cpu")
    with closing(chat.engine):
        for batch in (texts, texts[1:2], texts[:1]):
            outputs.clear()
            chat([request(text) for text in batch])
            last = {tuple(o.prompt_token_ids): o.outputs[0].cumulative_logprob for o in outputs}
            assert len(last) == len(batch)
            assert last == pytest.approx({tokens: expected[tokens] for tokens in last}, abs=1e-3)
