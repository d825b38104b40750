"""Files that may be local or on gs://, written whole or not at all."""

import contextlib
import io
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import ml_dtypes
import numpy as np
import polars as pl
from etils import epath

from fashion_its.errors import InputError, RunError
from fashion_its.storage.caches import cache_dir, fingerprint

Location = str | os.PathLike[str]
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
_BLOCK_BYTES = 64 << 20
_REQUEST_BYTES = 256 << 10  # take about as long to read from a bucket as one more request does


def is_remote(path: Location) -> bool:
    return "://" in os.fspath(path)


def locate(path: Location) -> epath.Path:
    """An absolute path or a URL."""
    return epath.Path(path if is_remote(path) else Path(path).expanduser().resolve())


@contextlib.contextmanager
def named_errors(path: Location) -> Iterator[None]:
    """A failed write does not say which file it was."""
    try:
        yield
    except OSError as error:
        raise RunError(f"Could not write {path}: {error.strerror or error}.") from error


@contextlib.contextmanager
def writing(path: Location) -> Iterator[IO[bytes]]:
    """Opens a file that takes `path`'s place only once all of it is written."""
    target = epath.Path(path)
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with named_errors(target):
            with partial.open("wb") as file:
                yield file
            partial.replace(target)
    finally:
        with contextlib.suppress(OSError):  # On a read-only disk even a missing file is an error.
            partial.unlink()


def remove_partial_files(folder: epath.Path) -> None:
    """Removes what `writing` left in a killed process. Nothing may be writing in `folder`."""
    for path in folder.iterdir():
        if re.fullmatch(r"\..+\.[0-9a-f]{8}\.partial", path.name):
            path.unlink(missing_ok=True)


def refresh(path: Location) -> None:
    """Lists the folders above `path`, since NFS otherwise remembers that a file was missing."""
    for folder in () if is_remote(path) else reversed(Path(path).absolute().parents):
        with contextlib.suppress(OSError):
            next(folder.iterdir(), None)


def copy(source: Location, target: Location) -> None:
    with epath.Path(source).open("rb") as old, writing(target) as new:
        shutil.copyfileobj(old, new, _BLOCK_BYTES)


@contextlib.contextmanager
def staged(folder: epath.Path) -> Iterator[Path]:
    """A local stand-in for `folder`, for libraries that cannot write to a bucket."""
    with tempfile.TemporaryDirectory() as local:
        yield Path(local)
        for path in filter(Path.is_file, Path(local).rglob("*")):
            target = folder / path.relative_to(local)
            target.parent.mkdir(parents=True, exist_ok=True)
            copy(path, target)


def write_text(path: Location, text: str) -> None:
    with writing(path) as file:
        file.write(text.encode())


def write_json(path: Location, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def write_table(path: Location, table: pl.DataFrame) -> None:
    content = io.BytesIO()  # Polars would turn a full disk into an error of its own.
    table.write_parquet(content)
    with writing(path) as file:
        file.write(content.getvalue())


def read_table(path: Location) -> pl.DataFrame:
    return pl.read_parquet(epath.Path(path).read_bytes())


def read_manifest(path: epath.Path, supported: int) -> dict[str, Any]:
    """A JSON file that carries a format version."""
    try:
        manifest = json.loads(path.read_bytes())
        version = int(manifest["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error!r}); restore it or make it again.") from error
    if version > supported:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to {supported}; "
            "upgrade fashion-its."
        )
    return manifest


def blocks(rows: int, row_bytes: int) -> Iterator[slice]:
    """Slices that walk over a large array a few megabytes at a time."""
    step = max(1, _BLOCK_BYTES // max(row_bytes, 1))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def write_array(path: Location, rows: int, parts: Iterable[np.ndarray]) -> None:
    """Writes consecutive blocks as one .npy file. Bfloat16, which .npy lacks, goes as uint16."""
    with writing(path) as file:
        for number, part in enumerate(parts):
            part = np.ascontiguousarray(part.view(np.uint16) if part.dtype == BFLOAT16 else part)
            if number == 0:
                header = np.lib.format.header_data_from_array_1_0(part)
                np.lib.format.write_array_header_1_0(
                    file, header | {"shape": (rows, *part.shape[1:])}
                )
            file.write(part.tobytes())


def open_array(path: Location) -> Any:
    """The rows of a .npy file, read only when they are indexed."""
    try:
        if is_remote(path):
            return RemoteRows(os.fspath(path))
        return _unpack(np.asarray(np.load(path, mmap_mode="r")))
    except (ValueError, EOFError, FileNotFoundError) as error:
        raise InputError(f"{path} is missing or damaged; restore it or make it again.") from error


def _unpack(array: np.ndarray) -> np.ndarray:
    return array.view(BFLOAT16) if array.dtype == np.uint16 else array


class RemoteRows:
    """A .npy file in a bucket. A host fetches the byte ranges of its own rows and no others."""

    def __init__(self, url: str) -> None:
        import fsspec

        self._system, self._path = fsspec.url_to_fs(url)
        with self._system.open(self._path, "rb", block_size=4096) as file:
            np.lib.format.read_magic(file)
            self.shape, _, self._stored = np.lib.format.read_array_header_1_0(file)
            self._start = file.tell()
        self.dtype = _unpack(np.empty(0, self._stored)).dtype
        self._row_bytes = self._stored.itemsize * int(np.prod(self.shape[1:]))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        if not isinstance(rows, slice):
            wanted, places = np.unique(rows, return_inverse=True)
            return self._in_runs(wanted)[places.reshape(rows.shape)]
        start, stop, _ = rows.indices(len(self))
        if (stop - start) * self._row_bytes <= _BLOCK_BYTES:
            return self._fetch([start], [max(start, stop)])
        # A large part is spooled to disk, so that it need not fit the host's memory.
        key = fingerprint(self._path, self._system.ukey(self._path), start, stop)
        spool = cache_dir("remote") / f"{key}.npy"
        if not spool.exists():
            pieces = blocks(stop - start, self._row_bytes)
            parts = (self._fetch([start + p.start], [start + p.stop]) for p in pieces)
            write_array(spool, stop - start, parts)
        return open_array(spool)

    def _in_runs(self, rows: np.ndarray) -> np.ndarray:
        """These ascending rows. Near ones come in one request, with those between them."""
        offsets = rows.astype(np.int64) * self._row_bytes
        found = np.empty((len(rows), *self.shape[1:]), self.dtype)
        skipped = np.minimum(np.diff(offsets, prepend=offsets[:1]), _REQUEST_BYTES)
        cuts = np.flatnonzero(np.diff(np.cumsum(skipped) // _BLOCK_BYTES)) + 1
        for part in np.split(np.arange(len(rows)), cuts) if len(rows) else ():
            some = rows[part].astype(np.int64)
            opens = np.append(True, skipped[part[1:]] == _REQUEST_BYTES)
            starts, stops = some[opens], some[np.roll(opens, -1)] + 1
            shifts = np.cumsum(stops - starts) - stops
            found[part] = self._fetch(starts, stops)[some + shifts[np.cumsum(opens) - 1]]
        return found

    def _fetch(self, starts: Iterable[int], stops: Iterable[int]) -> np.ndarray:
        first, last = ([self._start + int(r) * self._row_bytes for r in x] for x in (starts, stops))
        data = self._system.cat_ranges([self._path] * len(first), first, last, on_error="raise")
        return _unpack(np.frombuffer(b"".join(data), self._stored).reshape(-1, *self.shape[1:]))
