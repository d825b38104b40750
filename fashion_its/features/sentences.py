"""Texts to vectors with a BERT-type sentence-transformers model, and that model's word pieces."""

import functools
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float
from safetensors import safe_open
from tokenizers import Tokenizer
from tqdm import tqdm

from fashion_its.errors import InputError
from fashion_its.storage.hub import hub_file

if TYPE_CHECKING:
    from tokenizers import CompiledTokenizer

# Attention costs the square of a row's length, so short texts share short rows.
ROW_LENGTHS = (64, 128, 256, 512)
CPU_BATCH_TOKENS = 1024
TEXTS_AT_ONCE = 2048


class Window(NamedTuple):
    """As much of a text as the model reads at once, with its opening and closing tokens."""

    text: int
    pieces: list[int]


def sentence_vectors(texts: Sequence[str], model: str) -> Float[np.ndarray, "texts width"]:
    """Unit vectors, and zeros for empty texts. A long text is the mean over its windows."""
    numbers: dict[str, int] = {}
    order = np.array([numbers.setdefault(text, len(numbers)) for text in texts], np.int64)
    distinct = list(numbers)
    vectors = np.zeros((len(distinct), _settings(model)["hidden_size"]), np.float32)
    with tqdm(total=len(distinct), desc="Texts", unit="text", delay=2) as progress:
        for start in range(0, len(distinct), TEXTS_AT_ONCE):
            block = distinct[start : start + TEXTS_AT_ONCE]
            vectors[start : start + len(block)] = _encode(block, model)
            progress.update(len(block))
    return vectors[order]


@functools.cache
def input_table(model: str) -> Float[np.ndarray, "pieces width"]:
    """The vector that the model starts from for each word piece. Read-only."""
    name = "embeddings.word_embeddings.weight"
    tensors = _checkpoint(model)
    if name not in tensors.keys():  # noqa: SIM118 (not a dict)
        raise InputError(f"{model} has no {name}. Use a BERT-type sentence-transformers model.")
    table = tensors.get_tensor(name).astype(np.float32, copy=False)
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


@functools.cache
def unknown_piece(model: str) -> int:
    """The piece that stands for whatever the model cannot spell, or -1 if it spells everything."""
    pieces = _json(model, "tokenizer.json")["model"]
    if pieces.get("unk_id") is not None:
        return pieces["unk_id"]
    return pieces["vocab"][pieces["unk_token"]] if pieces.get("unk_token") else -1


def _encode(texts: Sequence[str], model: str) -> Float[np.ndarray, "texts width"]:
    from fashion_its.features.backbones.bert import Row

    settings, table = _settings(model), input_table(model)
    packed = list(_pack(_windows(texts, model)))
    rows = []
    for length, windows in packed:
        pieces, places, owners = np.zeros((3, length), np.int32)
        start = 0
        for number, window in enumerate(windows, start=1):
            span = slice(start, start := start + len(window.pieces))
            pieces[span], owners[span] = window.pieces, number
            places[span] = np.arange(len(window.pieces))
        rows.append(Row(table[pieces], places, owners))

    sums = np.zeros((len(texts), table.shape[1]), np.float32)
    for (_, windows), states in zip(packed, _network(model)(rows) if rows else [], strict=True):
        start = 0
        for window in windows:
            own = states[start : (start := start + len(window.pieces))]
            pooled = own[0] * len(own) if settings["pooling_mode_cls_token"] else own.sum(0)
            sums[window.text] += pooled
    return sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-12)


def _windows(texts: Sequence[str], model: str) -> Iterator[Window]:
    settings = _settings(model)
    capacity = min(settings["max_seq_length"], ROW_LENGTHS[-1]) - 2
    opening, closing = _tokenizer(model).encode("", padding=None).ids
    if settings.get("do_lower_case"):
        texts = [text.lower() for text in texts]
    for text, pieces in enumerate(word_pieces(texts, model)):
        count = -(-len(pieces) // capacity)
        for part in range(count):
            own = pieces[part * len(pieces) // count : (part + 1) * len(pieces) // count]
            yield Window(text, [opening, *own, closing])


def _pack(windows: Iterator[Window]) -> Iterator[tuple[int, list[Window]]]:
    """Rows and their lengths. Each row takes the longest waiting window that still fits."""
    waiting = defaultdict(list)
    for window in windows:
        waiting[len(window.pieces)].append(window)
    while waiting:
        length = free = next(length for length in ROW_LENGTHS if length >= max(waiting))
        row = []
        while size := max((size for size in waiting if size <= free), default=0):
            row.append(waiting[size].pop())
            free -= size
            if not waiting[size]:
                del waiting[size]
        yield length, row


@functools.cache
def _network(model: str) -> Callable[[Sequence[Any]], list[np.ndarray]]:
    from fashion_its.features.backbones import bert
    from fashion_its.features.backbones.network import Network
    from fashion_its.runtime.precision import compute_dtype

    settings = _settings(model)
    apply = functools.partial(
        bert.token_states,
        heads=settings["num_attention_heads"],
        epsilon=settings["layer_norm_eps"],
        dtype=compute_dtype(),
    )
    weights = bert.load(_checkpoint(model), settings["num_hidden_layers"])
    return Network(apply, weights, lambda row: CPU_BATCH_TOKENS // len(row.places))


@functools.cache
def _settings(model: str) -> dict[str, Any]:
    settings = _json(model, "config.json")
    if (settings.get("model_type"), settings.get("hidden_act")) != ("bert", "gelu"):
        raise InputError(
            f"{model} is a {settings.get('model_type')} model. Use a BERT-type "
            "sentence-transformers model, such as sentence-transformers/all-MiniLM-L6-v2."
        )
    pooling = _json(model, "1_Pooling/config.json")
    return settings | pooling | _json(model, "sentence_bert_config.json")


@functools.cache
def _tokenizer(model: str) -> "CompiledTokenizer":
    return Tokenizer.from_file(str(hub_file(model, "tokenizer.json"))).compile()


def _checkpoint(model: str) -> safe_open:
    return safe_open(hub_file(model, "model.safetensors"), "numpy")


def _json(model: str, filename: str) -> dict[str, Any]:
    return json.loads(hub_file(model, filename).read_bytes())
