"""A language model's word pieces, and the vectors that it starts from."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float
from tokenizers import Tokenizer

from fashion_its.errors import InputError
from fashion_its.features.backbones import checkpoints
from fashion_its.storage.hub import hub_file

if TYPE_CHECKING:
    from tokenizers import CompiledTokenizer

_TABLES = ("embeddings.word_embeddings.weight", "text_model.embeddings.token_embedding.weight")


@functools.cache
def input_table(model: str) -> Float[np.ndarray, "pieces width"]:
    """Read-only."""
    tensors = checkpoints.tensors(model)
    if not (names := set(_TABLES).intersection(tensors.keys())):
        raise InputError(
            f"{model} has no {_TABLES[0]}. Use a BERT-type sentence-transformers model."
        )
    table = tensors.get_tensor(min(names)).astype(np.float32, copy=False)
    table.flags.writeable = False
    return table


def word_pieces(texts: Sequence[str], model: str) -> list[list[int]]:
    """Each text's rows of `input_table`. A typed `[SEP]` is text like any other."""
    encodings = _tokenizer(model).encode_batch(
        list(texts),
        add_special_tokens=False,
        encode_special_tokens=True,
        padding=None,
        truncation=None,
    )
    return [encoding.ids for encoding in encodings]


def marks(model: str) -> list[int]:
    """The pieces that the model puts around a text."""
    return _tokenizer(model).encode("", padding=None).ids


@functools.cache
def special_piece(model: str, name: str) -> int:
    """`name` is a key of tokenizer_config.json, such as `pad_token`."""
    token = checkpoints.settings(model, "tokenizer_config.json")[name]
    added = checkpoints.settings(model, "tokenizer.json")["added_tokens"]
    return next(piece["id"] for piece in added if piece["content"] == token)


@functools.cache
def unknown_piece(model: str) -> int:
    """The piece that stands for whatever the model cannot spell, or -1 if it spells everything."""
    pieces = checkpoints.settings(model, "tokenizer.json")["model"]
    if pieces.get("unk_id") is not None:
        return pieces["unk_id"]
    return pieces["vocab"][pieces["unk_token"]] if pieces.get("unk_token") else -1


@functools.cache
def _tokenizer(model: str) -> "CompiledTokenizer":
    return Tokenizer.from_file(str(hub_file(model, "tokenizer.json"))).compile()
