"""Which models the installed transformers can transcribe with, by its own mappings.

They are read from its source. Importing them brings in torch, which would add seconds to every plan.
"""

import ast
import re
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, NamedTuple

from avgrid.errors import InputError

Family = Literal["CTC recogniser", "transducer", "generative recogniser"]
_EXTRAS = {"sentencepiece": "recognisers", "torchaudio": "recognisers", "mistral-common": "voxtral"}


class Kind(NamedTuple):
    family: Family
    loader: str  # one of transformers' auto classes


_CTC = Kind("CTC recogniser", "AutoModelForCTC")
_RECOGNISERS = {
    "MODEL_FOR_CTC_MAPPING_NAMES": _CTC,
    "MODEL_FOR_TDT_MAPPING_NAMES": Kind("transducer", "AutoModelForTDT"),
    "MODEL_FOR_RNNT_MAPPING_NAMES": Kind("transducer", "AutoModelForRNNT"),
    "MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES": Kind("generative recogniser", "AutoModelForSpeechSeq2Seq"),
}
# One of these is a recogniser if its processor has a request for a transcript.
_LANGUAGE_MODELS = {
    "MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES": Kind("generative recogniser", "AutoModelForMultimodalLM"),
    "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES": Kind("generative recogniser", "AutoModelForSeq2SeqLM"),
}
_REQUIRES = re.compile(r"^@requires\((.*)\)", re.MULTILINE)  # how transformers declares what a class needs


def kind_of(name: str, config: dict[str, Any], *, has_code: bool) -> Kind | None:
    """None unless the model transcribes. `has_code` is whether it may run code of its own."""
    model_type, saved = str(config.get("model_type")), config.get("architectures") or []
    if any(architecture.endswith("ForCTC") for architecture in saved):
        return _CTC
    if has_code and "AutoModelForCausalLM" in config.get("auto_map", {}):
        return None
    for table, kind in _RECOGNISERS.items():
        if has_code and kind.loader in config.get("auto_map", {}):
            return kind
        if network := mapping(table).get(model_type):
            _check_head(name, saved, network, kind)
            return kind
    for table, kind in _LANGUAGE_MODELS.items():
        if model_type in mapping(table) and "def apply_transcription_request" in _processing(model_type):
            return kind
    return None


def _check_head(name: str, saved: list[str], network: str, kind: Kind) -> None:
    """One type of model can have heads for several jobs. SeamlessM4T's checkpoint has all, and names none."""
    if network in mapping("MODEL_FOR_TEXT_TO_WAVEFORM_MAPPING_NAMES").values():
        raise InputError(f"{name} makes sound, and does not transcribe it. Give a recogniser.")
    jobs = {architecture.partition("For")[2] for architecture in saved}
    if jobs and not jobs & {network.partition("For")[2], *([""] if kind != _CTC else [])}:
        raise InputError(
            f"{name} is a {saved[0]}, which does not transcribe. Give a model that was trained as {network}."
        )


def network_of(config: dict[str, Any]) -> str | None:
    """The name of a recogniser's class, unless it brings its own."""
    found = (mapping(table).get(str(config.get("model_type"))) for table in _RECOGNISERS | _LANGUAGE_MODELS)
    return next(filter(None, found), None)


def is_language_model(config: dict[str, Any]) -> bool:
    return config.get("model_type") in mapping("MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES")


def check_installed(name: str, config: dict[str, Any], *, recognises: bool) -> None:
    """That transformers has the model's code and, for a recogniser, the libraries that this code declares."""
    if (model_type := config.get("model_type")) and model_type not in mapping("CONFIG_MAPPING_NAMES"):
        remedy = "Upgrade transformers, or give a copy that was converted for it."
        if config.get("auto_map"):
            remedy = "If you trust the code that comes with it, set `trust_remote_code: true`."
        raise InputError(f"{name} is of the type {model_type}, which this transformers lacks. {remedy}")
    # transformers would pass over this section, and build a network that none of the weights fit.
    if (
        model_type
        and "thinker_config" in config
        and "thinker_config" not in _source(model_type, "configuration")
    ):
        raise InputError(
            f"{name} is in the layout of its maker's own code, which transformers cannot load. "
            "Give the copy that was converted for it, such as Qwen/Qwen3-ASR-1.7B-hf."
        )
    declared = " ".join(_REQUIRES.findall(_processing(model_type))) if model_type and recognises else ""
    for library in _EXTRAS:
        if f'"{library}"' in declared and not find_spec(library.replace("-", "_")):
            raise lacks_library(name, library)


def lacks_library(name: str, what: str) -> InputError:
    """`what` is a library's name, or the words of an `ImportError`."""
    for library, extra in _EXTRAS.items():
        if library in what.lower().replace("_", "-"):
            remedy = f"In avgrid's folder, run: pip install '.[{extra}]'"
            return InputError(f"{name} needs {library}, which is not installed. {remedy}")
    return InputError(f"{name} needs a library that is not installed ({what[:300]}). Install it.")


def mapping(name: str) -> dict[str, str]:
    """The pairs that are written out in one of the tables of `transformers.models.auto`."""
    if found := _mappings().get(name):
        return found
    modules = (
        import_module(f"transformers.models.auto.{part}_auto") for part in ("configuration", "modeling")
    )
    return next((getattr(module, name) for module in modules if hasattr(module, name)), {})


@cache
def _mappings() -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, str]] = {}
    for file in ("auto_mappings.py", "configuration_auto.py", "modeling_auto.py"):
        path = _models_folder() / "auto" / file
        for statement in ast.parse(path.read_bytes()).body if path.exists() else ():
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)]) | ast.Expr(
                    ast.Call(ast.Attribute(ast.Name(id=name), "update"))
                ):
                    found.setdefault(name, {}).update(_pairs(statement))
    return found


def _pairs(statement: ast.stmt) -> dict[str, str]:
    pairs: list[tuple[ast.expr | None, ast.expr]] = []
    for node in ast.walk(statement):
        if isinstance(node, ast.Tuple) and len(node.elts) == 2:
            pairs.append((node.elts[0], node.elts[1]))
        elif isinstance(node, ast.Dict):
            pairs += zip(node.keys, node.values, strict=True)
    return {
        str(key.value): str(value.value)
        for key, value in pairs
        if isinstance(key, ast.Constant) and isinstance(value, ast.Constant)
    }


def _processing(model_type: str) -> str:
    return _source(model_type, "processing", "feature_extraction", "tokenization")


def _source(model_type: str, *parts: str) -> str:
    module = mapping("SPECIAL_MODEL_TYPE_TO_MODULE_NAME").get(model_type, model_type.replace("-", "_"))
    paths = (_models_folder() / module / f"{part}_{module}.py" for part in parts)
    return "\n".join(path.read_text(encoding="utf-8") for path in paths if path.exists())


def _models_folder() -> Path:
    package = find_spec("transformers")
    assert package and package.origin
    return Path(package.origin).parent / "models"
