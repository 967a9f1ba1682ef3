"""What any model may hand back, and the pictures that every back end is handed."""

import io
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import avgrid
from avgrid.models.local.chat import Chat
from avgrid.models.services.client import Message
from avgrid.stimuli.media.video import spaced
from fake_models import Fake
from support.studies import cells, toy_study


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("model_version", 3),
        ("finish_reason", b"stop"),
        ("language", ["en"]),
        ("error", ValueError()),
        ("input_tokens", "12"),
        ("input_tokens", True),
        ("output_tokens", 1.5),
        ("output_tokens", 2**70),
        ("cost_usd", float("nan")),
        ("latency_s", "1 s"),
    ],
)
def test_a_field_that_cannot_be_stored_is_named(field, value):
    with pytest.raises((TypeError, ValueError), match=f"an answer's {field}"):
        avgrid.Answer("one", **{field: value})


def test_numbers_of_any_type_are_taken():
    answer = avgrid.Answer("a", input_tokens=np.int32(3), output_tokens=4.0, cost_usd=Decimal("0.5"))
    assert repr((answer.input_tokens, answer.output_tokens, answer.cost_usd)) == "(3, 4, 0.5)"


def test_an_ill_typed_answer_fails_its_own_cell_alone(tmp_path, without_ray, monkeypatch):
    def answer(self, request):
        return avgrid.Answer("one", model_version=3 if request.image[..., 0].mean() > 128 else "3")

    monkeypatch.setattr(Fake, "_answer", answer)
    avgrid.run(toy_study(tmp_path), tmp_path / "run", quiet=True)
    assert {(cell["face_id"], cell["error"]) for cell in cells(tmp_path / "run")} == {
        *(
            (red, "TypeError: an answer's model_version must be a str or None, not int")
            for red in ("f0", "f2")
        ),
        *((blue, None) for blue in ("f1", "f3")),
    }


@given(st.integers(1, 2000), st.integers(1, 64))
def test_each_frame_chosen_is_on_show_at_the_middle_of_its_part(total, most):
    chosen = spaced(total, most)
    assert len(set(chosen)) == len(chosen) == min(total, most)
    assert all(frame <= (n + 0.5) * total / len(chosen) < frame + 1 for n, frame in enumerate(chosen))


def test_services_and_transformers_get_the_image_and_then_the_frames():
    frames = np.arange(10, dtype=np.uint8).reshape(-1, 1, 1, 1).repeat(3, axis=3)
    request = avgrid.Request(image=np.full((1, 1, 3), 99, np.uint8), frames=frames)
    sent = [Image.open(io.BytesIO(part.data)) for part in Message.of(request, 2).attachments]
    chat = SimpleNamespace(_max_frames=2, _system=None, _turn=lambda role, text, media: media)
    (local,) = Chat._conversation(chat, request)
    assert [image.getpixel((0, 0))[0] for image in sent] == [99, 2, 7]
    assert [part["image"].getpixel((0, 0))[0] for part in local] == [99, 2, 7]
