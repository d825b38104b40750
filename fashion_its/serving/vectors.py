"""Items and owners as vectors, for an index outside this package."""

import contextlib
from collections.abc import Iterator

import jax
import numpy as np
import polars as pl
from etils import epath

from fashion_its.errors import InputError
from fashion_its.ranking.scorer import Sets, call
from fashion_its.runtime.precision import as_floats
from fashion_its.serving.catalogue import Items
from fashion_its.storage import files
from fashion_its.workdir.trained import Trained

_MARK = {b"written_by": b"fashion-its embed"}


def of_items(model: Trained, items: Items) -> Iterator[pl.DataFrame]:
    """`post_id` and `vector` of each item that can be ranked, a block at a time."""
    encoded, rows = items.candidates.posts, np.flatnonzero(items.candidates.eligible)
    for part in files.blocks(len(rows), 4 * encoded.shape[1]):
        vectors = as_floats(model.method.vectors(encoded[rows[part]])).astype(np.float32)
        yield items.posts.select("post_id")[rows[part]].with_columns(vector=vectors)


def of_owners(model: Trained, owners: pl.Series, sets: Sets) -> pl.DataFrame:
    """The metric's `query_vector`, or else the mean of the owner's posts."""
    scorer, vectors = model.scorer, np.zeros((len(owners), model.description.width), np.float32)
    for which, profiles in scorer.profiles(sets):
        found = jax.device_get(call(scorer.method, "query_vector", scorer.variables, profiles))
        if found is None and not scorer.method.metric.uses_history:
            raise InputError(
                f"model.metric={model.config.model.metric} gives no vector for an owner."
            )
        for place, owner in enumerate(which):
            if found is None:
                posts = sets.posts[sets.members.take(np.array([owner])).ids]
                vectors[owner] = (
                    as_floats(model.method.vectors(posts)).astype(np.float32).mean(axis=0)
                )
            else:
                vectors[owner] = found[place]
    return pl.DataFrame({"owner": owners, "vector": vectors})


def require_free(out: files.Location) -> None:
    path = files.locate(out)
    if path.suffix != ".parquet" or not path.parent.is_dir():
        raise InputError(f"--out is {out}; name a .parquet file, in a folder that exists.")
    if path.exists() and not _is_ours(path):
        raise InputError(f"{out} exists, and `embed` did not write it; choose another --out.")


def _is_ours(path: epath.Path) -> bool:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as file:
            return (pq.read_schema(file).metadata or {}).items() >= _MARK.items()
    except (pa.ArrowException, IsADirectoryError):
        return False


def write(parts: Iterator[pl.DataFrame], out: files.Location) -> None:
    import pyarrow.parquet as pq  # Not at the top, where `recommend` would wait for it.

    with files.writing(files.locate(out)) as file, contextlib.ExitStack() as stack:
        writer = None
        for part in (each.to_arrow() for each in parts):
            writer = writer or stack.enter_context(
                pq.ParquetWriter(file, part.schema.with_metadata(_MARK))
            )
            writer.write_table(part)
