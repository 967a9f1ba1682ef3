"""A fine-tune that was saved as a peft adapter, such as a LoRA."""

import os
import re
import warnings
from collections import Counter
from importlib.util import find_spec
from typing import Any

from avgrid import hub
from avgrid.errors import InputError, describe
from avgrid.models.local.model_parts import ADAPTER, ADAPTER_WEIGHTS

MERGE = "Merge it into its base with peft's `merge_and_unload`, and give the folder that you save that to."
# These act in peft's wrapper around a model, and not in the model's layers.
_AROUND_THE_MODEL = (
    "PROMPT_TUNING",
    "MULTITASK_PROMPT_TUNING",
    "P_TUNING",
    "PREFIX_TUNING",
    "CPT",
    "CARTRIDGE",
)
_NAME = "default"
_ITS_BASE = "Give the base that it was trained on."
_HALF_OF_A_LORA = re.compile(rf"(.*)\.lora_(embedding_)?[AB]\.{_NAME}(\.weight)?$")


def check(repository: hub.Repository) -> None:
    config = repository.json(ADAPTER)
    if repository.is_listed and not any(map(repository.has, ADAPTER_WEIGHTS)):
        raise InputError(
            f"{repository.origin} has {ADAPTER}, but no {ADAPTER_WEIGHTS[0]}. Copy the whole adapter."
        )
    if (kind := config.get("peft_type")) in (*_AROUND_THE_MODEL, "XLORA", "POLY", None) or config.get(
        "alora_invocation_tokens"
    ):
        raise InputError(
            f"{repository.origin} holds an adapter ({kind or 'of no stated kind'}) that does more than "
            "change layers, and avgrid cannot apply it. Wrap it in a model of your own."
        )


def require_peft() -> None:
    if find_spec("peft") is None:
        raise InputError(
            "an adapter needs peft, which is not installed. In avgrid's folder, run: pip install '.[peft]'"
        )


def apply(net: Any, repository: hub.Repository) -> set[str]:
    """Put the adapter into the network's layers. Gives the names of the tensors that it holds."""
    require_peft()
    import peft

    weights = next(filter(repository.has, ADAPTER_WEIGHTS), ADAPTER_WEIGHTS[0])
    repository.file(weights)
    folder, origin = os.path.dirname(repository.file(ADAPTER)), repository.origin
    try:
        with warnings.catch_warnings(action="ignore"):  # all that peft would warn of is looked at below
            config = peft.PeftConfig.from_pretrained(folder)
            config.inference_mode = True
            tensors = peft.load_peft_weights(folder, device="cpu")
            held = {_in_the_model(name): tensor for name, tensor in tensors.items()}
            _fit_vocabulary(net, held)
            renamed = getattr(net, "_checkpoint_conversion_mapping", None)  # since the adapter was trained
            result = peft.PeftModel(net, config, _NAME).load_adapter(
                folder, _NAME, torch_device="cpu", key_mapping=renamed
            )
    except Exception as error:
        raise InputError(
            f"the adapter in {origin} does not fit its base ({describe(error)[:300]}). {_ITS_BASE}"
        ) from error
    # peft saves two more copies of an embedding that was both resized and trained.
    if stray := [name for name in result.unexpected_keys if not _is_copy(name, tensors)]:
        raise InputError(
            f"{len(stray)} of the {len(tensors)} tensors of the adapter in {origin} have no place in its "
            f"base model (first: {stray[0]}). {_ITS_BASE}"
        )
    if unset := _unset(config, result.missing_keys) if tensors else result.missing_keys:
        raise InputError(
            f"the adapter in {origin} lacks {len(unset)} tensors (first: {unset[0]}). Save it again."
        )
    net._hf_peft_config_loaded = True  # Granite Speech then turns its adapter off for text, as it should
    return set(held)


def _is_copy(name: str, tensors: dict[str, Any]) -> bool:
    plain = re.sub(r"\.(modules_to_save|original_module)\.", ".", name)
    return plain != name and plain in tensors


def _in_the_model(name: str) -> str:
    return name.removeprefix("base_model.model.").replace(".base_layer.", ".")


def _fit_vocabulary(net: Any, held: dict[str, Any]) -> None:
    """If tokens were added for training, peft saves the input and output embeddings whole."""
    if (head := net.get_output_embeddings()) is None:
        return
    layers = (net.get_input_embeddings(), head)
    names = [f"{name}.weight" for name, module in net.named_modules() if module in layers]
    sizes = {len(held[name]) if name in held else None for name in names}
    if len(sizes) == 1 and (size := sizes.pop()) and size != len(head.weight):
        net.resize_token_embeddings(size, mean_resizing=False)


def _unset(config: Any, missing: list[str]) -> list[str]:
    """The tensors that would be left random. A LoRA layer that has neither of its two starts as no change."""
    if config.peft_type != "LORA" or config.init_lora_weights is False:
        return missing
    halves = Counter(found[1] for name in missing if (found := _HALF_OF_A_LORA.match(name)))
    return [name for name in missing if halves[name.partition(".lora_")[0]] != 2]
