"""How likely a text is to a causal language model, such as GPT-2."""

from collections.abc import Sequence

import numpy as np

from avgrid import hub
from avgrid.errors import InputError
from avgrid.models.local import file_checks
from avgrid.models.local.model_parts import Parts

_TOKENS_A_BATCH = 512  # each has a score for the whole vocabulary
_CAUSAL = ("ForCausalLM", "LMHeadModel")


def find(name: str, revision: str | None, pins: hub.Pins) -> hub.Repository:
    """Pin and check it, without loading its weights."""
    found = hub.find(name, revision, pins)
    file_checks.check_files(found)
    if found.is_listed and not found.has("config.json"):
        raise InputError(f"{name} has no config.json. Give a whole language model, with any adapter merged.")
    config = found.config()
    if not any(kind.endswith(_CAUSAL) for kind in config.get("architectures") or ()):
        kind = (config.get("architectures") or [config.get("model_type")])[0]
        raise InputError(
            f"{name} is a {kind}, which does not predict the next word of a text. "
            "Give a causal language model, such as distilbert/distilgpt2."
        )
    file_checks.check_weights(found, any_name=False)
    file_checks.check_companions(Parts(found), merges=True, processor=False, template=False)
    return found


class LanguageModel:
    def __init__(self, repository: hub.Repository) -> None:
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer
        from transformers.utils import logging

        logging.disable_progress_bar()
        logging.set_verbosity_error()
        location, options = repository.location, {"revision": repository.commit, "trust_remote_code": False}
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(location, **options)
            net, found = AutoModelForCausalLM.from_pretrained(
                location, dtype=torch.float32, output_loading_info=True, **options
            )
        except (OSError, ValueError) as error:
            raise InputError(f"the language model {repository.origin} cannot be loaded: {error}") from error
        if missing := sorted(found["missing_keys"]):  # transformers would fill them with random numbers
            raise InputError(f"{repository.origin} lacks the tensor {missing[0]}. Give a whole model.")
        self._net, self._end = net.eval(), self._tokenizer.eos_token_id
        if self._end is None:
            raise InputError(f"{repository.origin} has no token that ends a text. Give another model.")
        self._start = self._end if self._tokenizer.bos_token_id is None else self._tokenizer.bos_token_id
        self._room = getattr(net.config, "max_position_embeddings", None)

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Each text's mean log-probability a token, as a whole document: its end counts as a token."""
        import torch

        coded = self._tokenizer(list(texts), add_special_tokens=False)["input_ids"]
        rows = [torch.tensor([self._start, *tokens, self._end][: self._room]) for tokens in coded]
        scores, order = np.zeros(len(rows)), sorted(range(len(rows)), key=lambda at: -len(rows[at]))
        while order:
            count = max(1, _TOKENS_A_BATCH // len(rows[order[0]]))
            some, order = order[:count], order[count:]
            # Padding follows the text, where no token of the text can see it.
            tokens = torch.nn.utils.rnn.pad_sequence([rows[at] for at in some], True, self._end)
            with torch.inference_mode():
                logits = self._net(tokens[:, :-1], attention_mask=torch.ones_like(tokens[:, :-1])).logits
                chosen = logits.gather(2, tokens[:, 1:, None])[..., 0] - logits.logsumexp(2)
            for at, own in zip(some, chosen, strict=True):
                scores[at] = float(own[: len(rows[at]) - 1].mean())
        return scores
