"""The records of a TFDS dataset as batches of columns, without TensorFlow."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordReader
from tensorflow_datasets.core.example_parser import ExampleParserNp

from fashion_its.errors import InputError
from fashion_its.posts.cells import Batch, in_groups

_RECORDS_AT_ONCE = 256  # Each may hold a photo.


def read_info(folder: Path) -> tfds.core.DatasetInfo:
    try:
        return tfds.builder_from_directory(folder).info
    except Exception as error:  # TFDS raises whatever its JSON parser or a feature's class does.
        raise InputError(
            f"TFDS cannot open {folder}: {str(error)[:300]}. Build or copy the dataset again."
        ) from None


def batches(info: tfds.core.DatasetInfo) -> Iterator[Batch]:
    """The records of all splits. Rows are places in a shard, from 1."""
    parser = ExampleParserNp(info.features.get_serialized_info())
    for split in info.splits.values():
        for path, length in zip(map(Path, split.filepaths), split.shard_lengths, strict=True):
            rows: tuple[int, ...] = (0,)
            try:
                records = enumerate(_records(path, split.filename_template.filetype_suffix), 1)
                for group in in_groups((row, record, len(record)) for row, record in records):
                    rows, serialized, _ = zip(*group, strict=True)
                    examples = list(map(parser.parse_example, serialized))
                    yield Batch(str(path), rows, _fields(info.features, examples))
                if rows[-1] != length:  # TFDS's Parquet writer loses records.
                    raise ValueError(f"it has {rows[-1]:,} records, not {length:,}")
            except Exception as error:  # Each format and each parser has errors of its own.
                raise InputError(
                    f"{path} is not a whole TFDS shard ({str(error)[:300]}). Build or copy the "
                    "dataset again."
                ) from None


def _records(path: Path, file_format: str) -> Iterator[bytes]:
    """TFDS's data sources cannot read TFRecord, and load a Parquet split whole."""
    if file_format == "array_record":
        reader = ArrayRecordReader(str(path))
        count = reader.num_records()
        for start in range(0, count, _RECORDS_AT_ONCE):
            yield from reader.read(start, min(start + _RECORDS_AT_ONCE, count))
    elif file_format == "parquet":
        for part in pq.ParquetFile(path).iter_batches(_RECORDS_AT_ONCE):
            yield from part.column(0).to_pylist()
    else:
        with path.open("rb") as file:  # A length, its checksum, the record, and its checksum.
            size = path.stat().st_size
            while header := file.read(12):
                length = int.from_bytes(header[:8], "little")
                if file.tell() + length + 4 > size:
                    raise ValueError("it is cut short, or is not TFRecord")
                yield file.read(length + 4)[:-4]


def _fields(features: tfds.features.FeaturesDict, examples: list[Any]) -> dict[str, Any]:
    return {
        name: _decoded(feature, [example[name] for example in examples])
        for name, feature in features.items()
    }


def _decoded(feature: tfds.features.FeatureConnector, values: list[Any]) -> list[Any]:
    """One field of many records. Photos stay as their files' bytes."""
    if isinstance(feature, tfds.features.Sequence):
        return _decoded(feature.feature, values)
    if isinstance(feature, tfds.features.FeaturesDict):
        fields = _fields(feature, values)
        return [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]
    if isinstance(feature, tfds.features.ClassLabel):  # -1 stands for no label.
        name = np.frompyfunc(lambda label: feature.int2str(label) if label >= 0 else None, 1, 1)
        return list(map(name, values))
    if type(feature) is tfds.features.Tensor:  # It may be stored as bytes, or compressed.
        return list(map(feature.decode_example_np, values))
    return values
