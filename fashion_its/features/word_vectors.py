"""A vector for any word: from a GloVe text file or a hub model, or else from its spelling."""

import hashlib
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
import polars as pl
from jaxtyping import Float

from fashion_its.errors import InputError
from fashion_its.features.arrays import Ragged, scratch
from fashion_its.storage import files
from fashion_its.storage.caches import cache_dir, file_stamps, fingerprint

SPELLING = "spelling"  # The source that needs no file: every word gets its own random vector.
_GLOVE = "glove:"
_WORDS_AT_ONCE = 20_000


@runtime_checkable
class Source(Protocol):
    width: int
    known: Container[str]  # words that hashtag segmentation keeps whole

    def look_up(self, words: Sequence[str]) -> Float[np.ndarray, "words width"]:
        """Zeros for a word that the source does not know."""


def word_table(words: pl.Series, source: Source) -> Float[np.ndarray, "words width"]:
    """A vector for each word, with a mean square of 1 whatever the source's scale."""
    table = scratch(max(len(words), 1), source.width)
    for start in range(0, len(words), _WORDS_AT_ONCE):
        some = words.slice(start, _WORDS_AT_ONCE).to_list()
        vectors = source.look_up(some).astype(np.float32)
        unknown = np.flatnonzero(~vectors.any(axis=1))
        vectors[unknown] = _from_spelling([some[i] for i in unknown], source.width)
        table[start : start + len(some)] = vectors / np.sqrt((vectors**2).mean(1, keepdims=True))
    return table


def _from_spelling(words: Sequence[str], width: int) -> Float[np.ndarray, "words width"]:
    digests = b"".join(hashlib.shake_128(word.encode()).digest(width) for word in words)
    return np.frombuffer(digests, np.uint8).reshape(-1, width) - np.float32(127.5)


def resolve(name: str) -> str:
    """Names a GloVe file by its content, so that moving it changes nothing; others stay."""
    path = Path(name).expanduser()
    if name and path.is_file():
        return _GLOVE + _convert_glove(path)
    if path.suffix in (".txt", ".vec"):
        raise InputError(f"features.word_vectors: there is no file {name}.")
    return name


def open_source(name: str) -> Source:
    if name == SPELLING:
        return _Spelling()
    return _Glove(_glove_folder(name)) if name.startswith(_GLOVE) else _HubModel(name)


def carried_files(name: str) -> tuple[str, ...]:
    return ("glove-words.parquet", "glove-vectors.npy") if name.startswith(_GLOVE) else ()


def carry(name: str, *, source: files.Location = "", target: files.Location = "") -> None:
    """Copies a GloVe table between the cache and a dataset or workdir, which keep their own."""
    for file in carried_files(name):
        source, target = source or _glove_folder(name), target or _glove_folder(name)
        if not (files.locate(target) / file).exists():
            files.locate(target).mkdir(parents=True, exist_ok=True)
            files.copy(files.locate(source) / file, files.locate(target) / file)


def _glove_folder(name: str) -> Path:
    return cache_dir("words") / name.removeprefix(_GLOVE)


class _Spelling:
    width = 300
    known: Container[str] = ()

    def look_up(self, words: Sequence[str]) -> Float[np.ndarray, "words width"]:
        return np.zeros((len(words), self.width), np.float32)


class _HubModel:
    """The sum of a word's pieces in a language model's input table."""

    known: Container[str] = ()

    def __init__(self, model: str) -> None:
        from fashion_its.features import word_pieces

        self._model, self._table = model, np.asarray(word_pieces.input_table(model), np.float32)
        self._table = self._table - self._table.mean(axis=0)
        self.width = self._table.shape[1]

    def look_up(self, words: Sequence[str]) -> Float[np.ndarray, "words width"]:
        from fashion_its.features import word_pieces

        unknown = word_pieces.unknown_piece(self._model)
        pieces = [
            p if p and unknown not in p else [unknown]
            for p in word_pieces.word_pieces(words, self._model)
        ]
        flat = Ragged.from_lengths(np.array([len(p) for p in pieces]), np.concatenate(pieces))
        vectors = self._table[flat.ids] * (flat.ids != unknown)[:, None]
        return np.add.reduceat(vectors, flat.offsets[:-1])


class _Glove:
    def __init__(self, folder: Path) -> None:
        words = pl.read_parquet(folder / "glove-words.parquet")["word"]
        self._rows = {word: row for row, word in enumerate(words)}
        self._vectors = files.open_array(folder / "glove-vectors.npy")
        self.width = self._vectors.shape[1]
        self.known: Container[str] = self._rows

    def look_up(self, words: Sequence[str]) -> Float[np.ndarray, "words width"]:
        rows = np.array([self._rows.get(word, -1) for word in words])
        return np.where(rows[:, None] >= 0, self._vectors[rows].astype(np.float32), 0)


def _convert_glove(path: Path) -> str:
    """Parses the file into the cache, once. Returns a digest of its content."""
    note = cache_dir("words") / f"{fingerprint(file_stamps([path]))}.digest"
    if note.exists() and (_glove_folder(note.read_text()) / "glove-vectors.npy").exists():
        return note.read_text()
    vectors = _read_glove(path)
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:24]
    folder = _glove_folder(digest)
    folder.mkdir(exist_ok=True)
    files.write_table(folder / "glove-words.parquet", pl.DataFrame({"word": list(vectors)}))
    files.write_array(
        folder / "glove-vectors.npy", len(vectors), [np.stack(list(vectors.values()))]
    )
    files.write_text(note, digest)
    return digest


def _read_glove(path: Path) -> dict[str, np.ndarray]:
    vectors: dict[str, np.ndarray] = {}
    width = 0
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            fields = line.split(None if "\t" in line else " ")
            fields = [field for field in fields if field.strip()]
            is_word2vec_header = not width and len(fields) == 2 and fields[0].isdigit()
            if not fields or is_word2vec_header:
                continue
            width = width or len(fields) - 1
            try:
                vector = np.array(fields[-width:], np.float32)
                if len(vector) != width or not np.isfinite(vector).all():
                    raise ValueError
                if len(fields) > width + 1 and fields[-width - 1].lstrip("-")[:2] == "0.":
                    raise ValueError
            except ValueError:
                raise InputError(
                    f"{path}, line {number}: expected a word and then {width or 'its'} numbers, "
                    "as in a GloVe text file in UTF-8."
                ) from None
            # Posts are lower-cased; files run from frequent to rare, so the first spelling wins.
            vectors.setdefault(" ".join(fields[:-width]).lower(), vector.astype(files.BFLOAT16))
    if not vectors:
        raise InputError(f"{path} holds no word vectors.")
    return vectors
