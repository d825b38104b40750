"""Texts to vectors, with a BERT-type sentence-transformers model or with SigLIP."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from fashion_its.features.arrays import RECIPE
from fashion_its.features.backbones import bert, checkpoints, siglip
from fashion_its.features.backbones.network import Network
from fashion_its.features.sentence_modules import Modules, read_modules
from fashion_its.features.whitening import l2_normalize
from fashion_its.features.word_pieces import input_table, marks, special_piece, word_pieces
from fashion_its.runtime import precision

# Attention costs the square of a row's length, so short texts share short rows.
ROW_LENGTHS = (64, 128, 256, 512)
CPU_BATCH_TOKENS = 1024
TEXTS_AT_ONCE = 2048


class Window(NamedTuple):
    """As much of a text as the model reads at once, with its opening and closing tokens."""

    text: int
    pieces: list[int]


def sentence_vectors(
    texts: Sequence[str], model: str, recipe: int = RECIPE
) -> Float[np.ndarray, "texts width"]:
    """Unit vectors, and zeros for empty texts."""
    numbers: dict[str, int] = {"": 0}
    order = np.array([numbers.setdefault(text, len(numbers)) for text in texts], np.int64)
    distinct = list(numbers)
    vectors = np.zeros((len(distinct), sentence_width(model, recipe)), np.float32)
    with tqdm(total=len(distinct) - 1, desc="Texts", unit="text", delay=2) as progress:
        for start in range(1, len(distinct), TEXTS_AT_ONCE):
            block = distinct[start : start + TEXTS_AT_ONCE]
            found = (
                _by_siglip(block, model) if _is_siglip(model) else _by_bert(block, model, recipe)
            )
            vectors[start : start + len(block)] = l2_normalize(found)
            progress.update(len(block))
    return vectors[order]


def sentence_width(model: str, recipe: int) -> int:
    if _is_siglip(model):
        return siglip.width(model)
    modules, width = read_modules(model, recipe), checkpoints.settings(model)["hidden_size"]
    return modules.finished(np.zeros((1, len(modules.poolings) * width), np.float32)).shape[1]


def warm_up(model: str, recipe: int) -> None:
    """Compiles the network for every shape that a text can take."""
    table = input_table(model)
    if _is_siglip(model):
        _network(model).warm_up(table[siglip.padded([[]], model, 0, 0)[0]])
        return
    longest = _row_length(min(read_modules(model, recipe).most_tokens, ROW_LENGTHS[-1]))
    for length in ROW_LENGTHS[: ROW_LENGTHS.index(longest) + 1]:
        _network(model).warm_up(_row(length, [], table))


def _is_siglip(model: str) -> bool:
    return checkpoints.family(model) == "siglip"


def _by_siglip(texts: Sequence[str], model: str) -> Float[np.ndarray, "texts width"]:
    """It was trained on lower case, and reads only the start of a long text."""
    pieces = word_pieces([text.lower() for text in texts], model)
    rows = siglip.padded(
        pieces, model, *(special_piece(model, f"{n}_token") for n in ("eos", "pad"))
    )
    vectors = np.stack(_network(model)(list(input_table(model)[rows])))
    return vectors * np.array([[bool(own)] for own in pieces])


def _by_bert(texts: Sequence[str], model: str, recipe: int) -> Float[np.ndarray, "texts width"]:
    """A long text is the mean over its windows, by their lengths."""
    modules, table = read_modules(model, recipe), input_table(model)
    prompt = word_pieces([modules.prompt.strip()], model)[0]
    packed = list(_pack(_windows(texts, model, modules, prompt)))
    rows = [_row(length, windows, table) for length, windows in packed]
    sums = np.zeros((len(texts), len(modules.poolings) * table.shape[1]), np.float32)
    tokens = np.zeros((len(texts), 1), np.float32)
    for (_, windows), states in zip(packed, _network(model)(rows), strict=True):
        start = 0
        for window in windows:
            own = states[start : (start := start + len(window.pieces))]
            sums[window.text] += len(own) * modules.pooled(own, len(prompt))
            tokens[window.text] += len(own)
    return modules.finished(sums / np.maximum(tokens, 1)) * (tokens > 0)


def _windows(
    texts: Sequence[str], model: str, modules: Modules, prompt: list[int]
) -> Iterator[Window]:
    capacity = min(modules.most_tokens, ROW_LENGTHS[-1]) - 2 - len(prompt)
    opening, closing = marks(model)
    if modules.lower_case:
        texts = [text.lower() for text in texts]
    for text, pieces in enumerate(word_pieces(texts, model)):
        count = -(-len(pieces) // capacity)
        for part in range(count):
            own = pieces[part * len(pieces) // count : (part + 1) * len(pieces) // count]
            yield Window(text, [opening, *prompt, *own, closing])


def _row_length(tokens: int) -> int:
    return next(length for length in ROW_LENGTHS if length >= tokens)


def _pack(windows: Iterator[Window]) -> Iterator[tuple[int, list[Window]]]:
    """Rows and their lengths. Each row takes the longest waiting window that still fits."""
    waiting = defaultdict(list)
    for window in windows:
        waiting[len(window.pieces)].append(window)
    while waiting:
        length = free = _row_length(max(waiting))
        row = []
        while size := max((size for size in waiting if size <= free), default=0):
            row.append(waiting[size].pop())
            free -= size
            if not waiting[size]:
                del waiting[size]
        yield length, row


def _row(length: int, windows: list[Window], table: Float[np.ndarray, "pieces width"]) -> bert.Row:
    pieces, places, owners = np.zeros((3, length), np.int32)
    start = 0
    for number, window in enumerate(windows, start=1):
        span = slice(start, start := start + len(window.pieces))
        pieces[span], owners[span] = window.pieces, number
        places[span] = np.arange(len(window.pieces))
    return bert.Row(table[pieces], places, owners)


@functools.cache
def _network(model: str) -> Network:
    dtype, settings = precision.compute_dtype(), checkpoints.settings(model)
    if _is_siglip(model):
        apply = functools.partial(siglip.text_vectors, dtype=dtype, model=model)
        return Network(
            apply, siglip.load_text_tower(model), lambda row: CPU_BATCH_TOKENS // len(row)
        )
    apply = functools.partial(
        bert.token_states,
        heads=settings["num_attention_heads"],
        epsilon=settings["layer_norm_eps"],
        dtype=dtype,
    )
    weights = bert.load(checkpoints.tensors(model), settings["num_hidden_layers"])
    return Network(apply, weights, lambda row: CPU_BATCH_TOKENS // len(row.places))
