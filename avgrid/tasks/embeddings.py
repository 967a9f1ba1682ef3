"""Sentence embeddings from all-MiniLM-L6-v2. A report loads torch only for these, and to rescore."""

from collections.abc import Sequence

import numpy as np

from avgrid import hub

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
COMMIT = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"  # another would change scores
_MOST_TOKENS = 256  # what the model was tuned to read
_BATCH = 64


class Embedder:
    def __init__(self) -> None:
        from transformers import AutoModel, AutoTokenizer
        from transformers.utils import logging

        logging.disable_progress_bar()
        logging.set_verbosity_error()
        hub.find(MODEL, COMMIT, {}).file("config.json")  # for a plain message if it is out of reach
        self._tokenizer = AutoTokenizer.from_pretrained(MODEL, revision=COMMIT)
        self._model = AutoModel.from_pretrained(MODEL, revision=COMMIT).eval()

    def __call__(self, texts: Sequence[str], *, whole: bool = False) -> np.ndarray:
        """Texts × 384, each of length 1: the mean of the tokens' vectors.

        A long text is cut short or, with `whole`, read a window at a time.
        """
        import torch

        vectors = np.zeros((len(texts), self._model.config.hidden_size), dtype=np.float32)
        order = np.argsort([len(text) for text in texts], kind="stable")
        for some in (order[start : start + _BATCH] for start in range(0, len(order), _BATCH)):
            tokens = self._tokenizer(
                [texts[n] for n in some],
                padding=True,
                truncation=True,
                max_length=_MOST_TOKENS,
                return_overflowing_tokens=whole,
                return_tensors="pt",
            )
            text_of_window = tokens.pop("overflow_to_sample_mapping", torch.arange(len(some)))
            summed = torch.zeros(len(some), vectors.shape[1])
            for windows in torch.arange(len(text_of_window)).split(_BATCH):
                given = {name: part[windows] for name, part in tokens.items()}
                with torch.no_grad():
                    states = self._model(**given).last_hidden_state * given["attention_mask"][..., None]
                summed.index_add_(0, text_of_window[windows], states.sum(1))
            vectors[some] = torch.nn.functional.normalize(summed, dim=1).numpy()
        return vectors
