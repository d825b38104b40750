"""The posts as a TFDS dataset, one record a post, written without TensorFlow."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from etils import epath
from tensorflow_datasets.proto.tf_example_generated_pb2 import Example
from tqdm import tqdm

from fashion_its.datasets.folder import RECORDS, row_order
from fashion_its.errors import RunError
from fashion_its.features.arrays import PostFeatures

_TEXT_COLUMNS = ("owner", "post_id", "time", "title", "image", "vertical", "split")
_POSTS_A_SHARD = 32_768


def write_records(folder: epath.Path, features: PostFeatures) -> None:
    """Writes ArrayRecord shards and their metadata. TFDS's own writer is several times slower."""
    posts = features.table[row_order(len(features))].with_columns(row=pl.int_range(pl.len()))
    shards = list(posts.sort("position").iter_slices(_POSTS_A_SHARD))
    size = 0
    for number, shard in enumerate(tqdm(shards, "Writing records", leave=False, delay=2)):
        path = Path(folder) / f"{RECORDS}{number:05d}-of-{len(shards):05d}"
        _write_shard(path, shard)
        size += path.stat().st_size
    spec: dict[str, Any] = {name: tfds.features.Text() for name in _TEXT_COLUMNS}
    spec |= {"hashtags": tfds.features.Sequence(tfds.features.Text()), "row": np.int64}
    tfds.folder_dataset.write_metadata(
        data_dir=folder,
        features=tfds.features.FeaturesDict(spec),
        split_infos=[tfds.core.SplitInfo("train", list(map(len, shards)), size)],
        description="Posts prepared by fashion-its. Each owner's posts run from oldest to newest.",
        disable_shuffling=True,
        check_data=False,
    )


def _write_shard(path: Path, posts: pl.DataFrame) -> None:
    posts = posts.select(pl.col(_TEXT_COLUMNS).cast(pl.String).fill_null(""), "hashtags", "row")
    try:
        writer = ArrayRecordWriter(str(path), "group_size:1,uncompressed")
        for *texts, hashtags, row in posts.iter_rows():
            example = Example()
            fields = example.features.feature
            for name, text in zip(_TEXT_COLUMNS, texts, strict=True):
                fields[name].bytes_list.value.append(text.encode())
            fields["hashtags"].bytes_list.value.extend(tag.encode() for tag in hashtags)
            fields["row"].int64_list.value.append(row)
            writer.write(example.SerializeToString())
        writer.close()
    except RuntimeError as error:
        raise RunError(f"Could not write {path}: {error}") from error
