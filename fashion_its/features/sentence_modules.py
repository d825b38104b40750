"""What a sentence-transformers model does around its transformer: prompt, pooling and layers."""

import dataclasses
import functools
import re
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import numpy as np
from jaxtyping import Float

from fashion_its.errors import InputError
from fashion_its.features.backbones import checkpoints
from fashion_its.features.whitening import Vectors, l2_normalize
from fashion_its.storage import hub

States = Float[np.ndarray, "tokens width"]
_POOLINGS: dict[str, Callable[[States, np.ndarray], np.ndarray]] = {  # of states and their places
    "cls": lambda x, places: x[0],
    "max": lambda x, places: x.max(axis=0),
    "mean": lambda x, places: x.mean(axis=0),
    "mean_sqrt_len_tokens": lambda x, places: x.sum(axis=0) / len(x) ** 0.5,
    "weightedmean": lambda x, places: np.average(x, axis=0, weights=places + 1),
    "lasttoken": lambda x, places: x[-1],
}
# Before sentence-transformers 6, a flag for each of the above.
_FLAGS = (
    "cls_token",
    "max_tokens",
    "mean_tokens",
    "mean_sqrt_len_tokens",
    "weightedmean_tokens",
    "lasttoken",
)
_ACTIVATIONS: dict[str, Callable[[Vectors], Vectors]] = {
    "Identity": lambda x: x,
    "Tanh": np.tanh,
    "ReLU": lambda x: np.maximum(x, 0),
}
_E5_PROMPT = "query: "  # Its makers ask for this in the model's card, and in none of its files.


@dataclasses.dataclass(frozen=True)
class Modules:
    most_tokens: int
    lower_case: bool
    poolings: tuple[str, ...]
    prompt: str = ""
    pools_prompt: bool = True
    layers: tuple[Callable[[Vectors], Vectors], ...] = ()

    def pooled(self, states: States, prompt_tokens: int) -> Float[np.ndarray, " pooled"]:
        """The states are those of the opening mark, the prompt, the text and the closing mark."""
        first = 0 if self.pools_prompt or not prompt_tokens else 1 + prompt_tokens
        places = np.arange(first, len(states))
        return np.concatenate([_POOLINGS[name](states[first:], places) for name in self.poolings])

    def finished(self, pooled: Vectors) -> Vectors:
        return functools.reduce(lambda x, layer: layer(x), self.layers, pooled)


@functools.cache
def read_modules(model: str, recipe: int) -> Modules:
    """Recipe 1 knew only the first token and the mean, and nothing before or after them."""
    config, reading = (
        checkpoints.settings(model),
        checkpoints.settings(model, "sentence_bert_config.json"),
    )
    if (config.get("model_type"), config.get("hidden_act")) != ("bert", "gelu"):
        raise InputError(
            f"{model} is a {config.get('model_type')} model. Use SigLIP, or a BERT-type sentence-"
            f"transformers model such as {hub.MINILM}; or give its vectors as text_features."
        )
    most = reading.get("max_seq_length") or min(
        checkpoints.settings(model, "tokenizer_config.json").get("model_max_length", np.inf),
        config["max_position_embeddings"],
    )
    plain = Modules(most, bool(reading.get("do_lower_case")), ("mean",))
    if hub.pinned_name(model):
        return plain
    if recipe == 1:
        by_first = "cls" in _poolings(checkpoints.settings(model, "1_Pooling/config.json"))
        return dataclasses.replace(plain, poolings=("cls",)) if by_first else plain

    checkpoints.require(model, config, position_embedding_type="absolute")
    checkpoints.require(model, reading, transformer_task="feature-extraction")
    listed = checkpoints.optional_settings(model, "modules.json") or [
        {"type": "Transformer"},
        {"type": "Pooling", "path": "1_Pooling"},
    ]
    kinds = [module["type"].rpartition(".")[2] for module in listed]
    if kinds[:2] != ["Transformer", "Pooling"] or set(kinds[2:]) - {"Dense", "Normalize"}:
        raise InputError(
            f"{model} is made of {', '.join(kinds)}. Only a Transformer and a Pooling, followed by "
            "any Dense and Normalize, can be run; give its vectors as text_features instead."
        )
    pooling = checkpoints.settings(model, f"{listed[1]['path']}/config.json")
    if unknown := set(_poolings(pooling)) - set(_POOLINGS):
        raise InputError(
            f"{model} pools by {min(unknown)}, which is none of {', '.join(_POOLINGS)}."
        )
    whole = checkpoints.optional_settings(model, "config_sentence_transformers.json")
    layers = [
        _dense(model, module["path"]) if kind == "Dense" else l2_normalize
        for kind, module in zip(kinds[2:], listed[2:], strict=True)
    ]
    return dataclasses.replace(
        plain,
        poolings=_poolings(pooling),
        prompt=_prompt(model, whole),
        pools_prompt=pooling.get("include_prompt", True),
        layers=(*layers, lambda x: x[:, : whole.get("truncate_dim")]),
    )


def _poolings(config: dict[str, Any]) -> tuple[str, ...]:
    flagged = [
        n for n, flag in zip(_POOLINGS, _FLAGS, strict=True) if config.get(f"pooling_mode_{flag}")
    ]
    named = config.get("pooling_mode") or flagged or "mean"
    return (named,) if isinstance(named, str) else tuple(named)


def _prompt(model: str, whole: dict[str, Any]) -> str:
    if name := whole.get("default_prompt_name"):
        return whole["prompts"][name]
    origin = checkpoints.settings(model).get("_name_or_path", "")
    names = f"{PurePath(model.partition('@')[0]).name} {PurePath(origin).name}".lower()
    return _E5_PROMPT if "e5" in re.split("[^a-z0-9]", names) else ""


def _dense(model: str, path: str) -> Callable[[Vectors], Vectors]:
    config = checkpoints.settings(model, f"{path}/config.json")
    ends = dict.fromkeys(("module_input_name", "module_output_name"), "sentence_embedding")
    checkpoints.require(model, config, use_residual=False, **ends)
    activation = config["activation_function"].rpartition(".")[2]
    if activation not in _ACTIVATIONS:
        raise InputError(f"{model} has a {activation}, which is none of {', '.join(_ACTIVATIONS)}.")
    tensors = checkpoints.tensors(model, f"{path}/model.safetensors")
    weight = tensors.get_tensor("linear.weight").astype(np.float32)
    bias = tensors.get_tensor("linear.bias").astype(np.float32) if config.get("bias", True) else 0
    return lambda x: _ACTIVATIONS[activation](x @ weight.T + bias)
