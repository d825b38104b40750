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

from fashion_its.datasets.folder import RECORDS
from fashion_its.errors import RunError
from fashion_its.features.arrays import PostFeatures, dtype_of
from fashion_its.storage import files

_TEXT_COLUMNS = ("owner", "post_id", "time", "title", "image", "vertical", "split")
_POSTS_A_SHARD = 32_768


def write_records(folder: epath.Path, features: PostFeatures) -> None:
    """Writes ArrayRecord shards and their metadata. TFDS's own writer is several times slower."""
    features = features.take(np.argsort(features.column("position")))
    starts = range(0, len(features), _POSTS_A_SHARD)
    shards = [np.arange(start, min(start + _POSTS_A_SHARD, len(features))) for start in starts]
    spec: dict[str, Any] = {name: tfds.features.Text() for name in _TEXT_COLUMNS}
    spec["hashtags"] = tfds.features.Sequence(tfds.features.Text())
    image_type: type = np.float32
    if (images := features.dense.get("image")) is not None:
        if dtype_of(images) == files.BFLOAT16 and _fits_float16(images):
            image_type = np.float16
        spec["image_features"] = tfds.features.Tensor(
            shape=images.shape[1:], dtype=image_type, encoding="bytes"
        )
    size = 0
    for number, rows in enumerate(tqdm(shards, "Writing records", leave=False, delay=2)):
        shard = Path(folder) / f"{RECORDS}{number:05d}-of-{len(shards):05d}"
        _write_shard(shard, features.take(rows), image_type)
        size += shard.stat().st_size
    lengths = [len(rows) for rows in shards]
    tfds.folder_dataset.write_metadata(
        data_dir=folder,
        features=tfds.features.FeaturesDict(spec),
        split_infos=[tfds.core.SplitInfo("train", lengths, size)],
        description="Posts prepared by fashion-its. Each owner's posts run from oldest to newest.",
        check_data=False,
    )


def _fits_float16(images: Any) -> bool:
    """TFDS has no bfloat16. Float16 holds the same digits, over a narrower range."""
    parts = files.blocks(len(images), 4 * images.shape[1])
    # Without its sign bit, a float sorts as an integer does.
    bits = max((images[part].view(np.uint16) & 0x7FFF).max() for part in parts)
    return 1e-2 < float(np.uint16(bits).view(files.BFLOAT16)) < 6e4


def _write_shard(path: Path, features: PostFeatures, image_type: type) -> None:
    texts = features.table.select(pl.col(_TEXT_COLUMNS).cast(pl.String).fill_null(""), "hashtags")
    images = features.dense["image"][:] if "image" in features.dense else None
    try:
        writer = ArrayRecordWriter(str(path), "group_size:1,uncompressed")
        for row, (*values, hashtags) in enumerate(texts.iter_rows()):
            example = Example()
            fields = example.features.feature
            for name, value in zip(_TEXT_COLUMNS, values, strict=True):
                fields[name].bytes_list.value.append(value.encode())
            fields["hashtags"].bytes_list.value.extend(tag.encode() for tag in hashtags)
            if images is not None:
                vector = images[row].astype(np.float32).astype(image_type)
                fields["image_features"].bytes_list.value.append(vector.tobytes())
            writer.write(example.SerializeToString())
        writer.close()
    except RuntimeError as error:
        raise RunError(f"Could not write {path}: {error}") from error
