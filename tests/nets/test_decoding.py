import cProfile
import pstats

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from avgrid.nets import decoding
from avgrid.nets.decoding import END, Pair, decode
from avgrid.nets.flamingo import WhisperFlamingo
from avgrid.nets.streams import Streams
from avgrid.nets.tuning import Tuning
from support import weights

GOLDEN = weights.golden("whisper_flamingo_tiny")
TOKENS = weights.golden_json("whisper_tokens")
MEL, CROPS = (torch.from_numpy(GOLDEN[name])[None] for name in ("mel", "roi"))
ENGLISH = 50259
# Uneven, as in a resumed run: some videos lack a sound, and one cell is asked twice.
PAIRS = [
    Pair(sound, video, 10 - 2 * (video % 3) - sound)
    for video in range(8)
    for sound in range(2)
    if (video + sound) % 3
]
PAIRS += [PAIRS[0], Pair(0, 3, 2)]


def tiny(end_scale=1.0):
    state = dict(weights.state("whisper_flamingo_tiny_keys"))
    embedding = state["decoder.token_embedding.weight"] = state["decoder.token_embedding.weight"].clone()
    embedding[END] *= end_scale
    return WhisperFlamingo.from_state(state)


@pytest.fixture(scope="module")
def varied():
    """A network, two sounds and eight videos whose transcripts differ and end at different steps."""
    net = tiny(-2.2)
    features = 8 * torch.randn(8, 1, 128, generator=torch.Generator().manual_seed(0))
    features = features + torch.from_numpy(GOLDEN["video_features"])
    audio = net.hear(torch.cat([MEL, -MEL.flip(2)]))
    return net, audio, [block.gated_x_attn.remember(features) for block in net.decoder.blocks]


def one_of(video, row):
    return [(keys[row, None], values[row, None]) for keys, values in video]


def slow_search(net, audio, video, width, limit):
    """Whisper's beam search, one hypothesis at a time and with no cache."""
    live, ended = [([], 0.0)], []
    for step in range(limit):
        proposals = []
        for tokens, total in live:
            states = net.decoder(torch.tensor([TOKENS["prompt"] + tokens]), audio, video)
            logits = net.decoder.logits(states[0, -1])
            logits[TOKENS["suppress_always"] + ([] if step else TOKENS["suppress_first_step"])] = -torch.inf
            scores, choices = (part.tolist() for part in logits.log_softmax(0).topk(width + 1))
            proposals += [(total + s, tokens, choice) for s, choice in zip(scores, choices, strict=True)]
        live = []
        for total, tokens, choice in sorted(proposals, reverse=True):
            if len(live) < width:
                (ended if choice == END else live).append((tokens + [choice] * (choice != END), total))
        if len(ended) >= width:
            break
    return max((ended + live)[:width], key=lambda found: found[1] / len(found[0]))


def test_suppressed_tokens_are_the_originals():
    assert list(decoding.NEVER) == TOKENS["suppress_always"]
    assert list(decoding.NEVER_FIRST) == TOKENS["suppress_first_step"]


@pytest.mark.parametrize("case", weights.golden_json("whisper_flamingo_tiny_decode"))
def test_tokens_match_the_original(case):
    net, limit = tiny(case["eot_row_scale"]), case["max_new_tokens"]
    (best,) = decode(
        net, net.hear(MEL), net.watch(CROPS), [Pair(0, 0, limit)], ENGLISH, case["beam_size"] or 1
    )
    assert best.tokens == case["tokens"]
    assert best.finished == (len(best.tokens) < limit)
    assert best.log_probability / (len(best.tokens) + 1) == pytest.approx(case["avg_logprob"], abs=1e-4)


@pytest.mark.parametrize("width", [1, 3])
def test_a_batch_gives_each_cell_the_tokens_that_it_gets_alone_and_without_a_cache(
    varied, width, monkeypatch
):
    monkeypatch.setattr(decoding, "_FIRST_ROOM", 5)  # so that the cache grows twice
    net, audio, video = varied
    together = decode(net, audio, video, PAIRS, ENGLISH, width)
    # Rows must leave the batch at different times, or this would not test their leaving.
    assert len({len(best.tokens) for best in together}) >= 4
    assert {best.finished for best in together} == {True, False}
    for pair, best in zip(PAIRS, together, strict=True):
        memories = one_of(audio, pair.sound), one_of(video, pair.video)
        (alone,) = decode(net, *memories, [Pair(0, 0, pair.max_tokens)], ENGLISH, width)
        tokens, total = slow_search(net, *memories, width, pair.max_tokens)
        assert best.tokens == alone.tokens == tokens
        assert best.log_probability == pytest.approx(total, abs=1e-3)


@pytest.mark.parametrize("width", [1, 3])
def test_a_recorded_step_gives_the_same_tokens(varied, width, monkeypatch):
    """A trace stands in for a CUDA graph: it too replays fixed operations on fixed tensors."""
    plain, replays = decode(*varied, PAIRS, ENGLISH, width), []

    def record(step):
        graph = make_fx(lambda: step())()  # which takes the step once
        return lambda: replays.append(graph) or graph()

    streams = Streams(torch.device("cpu"), Tuning(["graphs"]))
    monkeypatch.setattr(streams, "record", record)
    monkeypatch.setattr(decoding, "_STEPS_A_RECORDING", 1)
    monkeypatch.setattr(decoding, "_FIRST_ROOM", 7)
    assert [h.tokens for h in decode(*varied, PAIRS, ENGLISH, width, streams)] == [h.tokens for h in plain]
    assert 2 <= len(set(replays)) < len(replays)


def test_a_step_takes_as_many_python_calls_for_many_rows_as_for_few():
    net = tiny()
    audio = net.hear(MEL)

    def calls(rows, tokens):
        with cProfile.Profile() as profile:
            decode(net, audio, None, [Pair(0, 0, tokens)] * rows, ENGLISH, 2)
        return pstats.Stats(profile).total_calls

    calls(2, 3)  # the first call imports
    assert calls(40, 6) - calls(40, 3) == calls(2, 6) - calls(2, 3)


def test_one_runaway_transcript_does_not_hold_the_finished_rows():
    net, rows = tiny(), []
    net.decoder.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0])))
    found = decode(net, net.hear(MEL), None, [Pair(0, 0, 2)] * 7 + [Pair(0, 0, 40)], ENGLISH)
    assert [len(best.tokens) for best in found] == [2] * 7 + [40]
    assert rows == [8, 8] + [1] * 38


def test_a_batch_of_videos_is_encoded_as_each_is_alone():
    net = tiny()
    crops = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (3, 6, 96, 96), dtype=np.uint8))
    together = net.watch(crops)
    for row in range(3):
        torch.testing.assert_close(one_of(together, row), net.watch(crops[row, None]), atol=1e-4, rtol=0)


def test_nan_is_not_turned_into_a_transcript():
    net, steps = tiny(torch.nan), []
    net.decoder.register_forward_pre_hook(lambda *_: steps.append(1))
    with pytest.raises(FloatingPointError):
        decode(net, net.hear(MEL), None, [Pair(0, 0, 30)], ENGLISH)
    assert len(steps) == 2  # the first step masks the end token, whose logit is the NaN


def test_the_check_of_graphs_compares_steps_of_equal_shapes():
    """In float16 another number of rows can mean another kernel, whose rounding would fail the check."""
    net, rows = tiny(), []
    net.decoder.register_forward_pre_hook(lambda _, inputs: rows[-1].append(len(inputs[0])))
    streams = Streams(torch.device("cpu"), Tuning(["graphs"]))

    def sample():
        rows.append([])
        decode(net, net.hear(MEL), None, [Pair(0, 0, limit) for limit in (2, 3, 9)], ENGLISH, 1, streams)
        return [np.zeros(1)]

    streams.tuning.check("graphs", sample)
    assert rows[0] == rows[1] and rows[0].count(3) > 3
