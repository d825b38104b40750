"""Any TFDS dataset's folder is a table of posts."""

import io
import logging
import struct
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from fashion_its import InputError
from fashion_its.posts import Needs, TableOptions, read_posts, source_files
from tests.program import TINY, posts_frame, run

F = tfds.features
FIELDS = {"owner": F.Text(), "time": np.int64, "title": F.Text(), "tags": F.Sequence(F.Text())}


def looks(owners, start=0):
    return [
        {"owner": owner, "time": 1_600_000_000 + n, "title": f"été {n}", "tags": ["a b"] * (n % 2)}
        for n, owner in enumerate(owners, start)
    ]


def build(root, fields, **splits):
    """With TFDS's own builder, which needs TensorFlow for any format but ArrayRecord."""
    with tfds.core.registered.skip_registration():

        class Looks(tfds.core.GeneratorBasedBuilder):
            VERSION = tfds.core.Version("1.0.0")
            code_path = None  # Looking it up needs a package that TFDS does not declare.

            def _info(self):
                return tfds.core.DatasetInfo(builder=self, features=F.FeaturesDict(fields))

            def _split_generators(self, manager):
                return {name: self._generate_examples(posts) for name, posts in splits.items()}

            def _generate_examples(self, posts):
                yield from enumerate(posts)

    shards = 2 if min(map(len, splits.values())) > 3 else 1
    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=shards)
    Looks(data_dir=root, file_format="array_record").download_and_prepare(download_config=config)
    return root / "looks"


def convert(dataset, file_format):
    """The same records in another file format. TFRecord's checksums are left as zeros."""
    for shard in dataset.glob("*/*.array_record-*"):
        reader = tfds.core.utils.lazy_imports_utils.array_record_module.ArrayRecordReader
        records = reader(str(shard)).read_all()
        shard.unlink()
        path = shard.with_name(shard.name.replace("array_record", file_format))
        if file_format == "parquet":
            pq.write_table(pa.table({"data": records}), path)
        else:
            path.write_bytes(b"".join(struct.pack(f"<Q4x{len(r)}s4x", len(r), r) for r in records))
    info = dataset / "1.0.0/dataset_info.json"
    info.write_text(info.read_text().replace("array_record", file_format))


def warnings(posts):
    return " ".join(text for level, text in posts.messages if level == logging.WARNING)


@pytest.mark.parametrize("file_format", ["array_record", "parquet", "tfrecord"])
def test_every_shard_and_split_is_read_or_named(tmp_path, file_format):
    splits = {"train": looks("aabb"), "validation": looks("cccc", 4), "test": looks("dddd", 8)}
    dataset = build(tmp_path, FIELDS, **splits)
    if file_format != "array_record":
        convert(dataset, file_format)
    expected = [
        (post["owner"], post["title"], post["tags"], "test" if name == "test" else None)
        for name, posts in splits.items()
        for post in posts
    ]
    shards = sorted(dataset.glob("*/*-of-00002"))
    for source in (dataset, dataset / "1.0.0"):
        posts = read_posts(source)
        table = posts.table.sort("owner", maintain_order=True)
        assert table.select("owner", "title", "hashtags", "split").rows() == expected
        assert table["post_id"].is_unique().all()
        assert not warnings(posts)
        assert len(set(shards) & set(source_files(source))) == 6
    assert "tensorflow" not in sys.modules
    for damage in (lambda p: p.write_bytes(p.read_bytes()[:30]), Path.unlink, Path.touch):
        damage(shards[1])
        with pytest.raises(InputError, match=f"{shards[1].name} is not a whole TFDS shard"):
            read_posts(dataset)


@pytest.mark.parametrize(
    "feature",
    [
        F.Tensor(shape=(2,), dtype=np.float32),
        F.Tensor(shape=(None,), dtype=np.float32),
        F.Tensor(shape=(2,), dtype=np.float16, encoding="bytes"),
        F.Tensor(shape=(2,), dtype=np.float32, encoding="zlib"),
        F.Sequence(np.float32),
    ],
)
def test_a_tensor_is_image_features(tmp_path, feature):
    vectors = np.array([[0.5, 0], [1, -2]], feature.np_dtype)
    records = [{"id": n, "cnn": {"fc": vector}} for n, vector in enumerate(vectors)]
    dataset = build(tmp_path, {"id": np.int32, "cnn": {"fc": feature}}, train=records)
    posts = read_posts(dataset, TableOptions(columns="image_features=cnn.fc"), needs=Needs.CONTENT)
    rows = posts.table.sort("post_id")["feature_row"]
    assert posts.image_features[rows].tolist() == vectors.tolist()


def test_photos_labels_and_nested_fields(tmp_path):
    photo = io.BytesIO()
    Image.new("RGB", (4, 4), "red").save(photo, "PNG")
    fields = {
        "user": {"id": np.int64, "name": F.Text()},
        "id": np.uint64,
        "image": F.Image(),
        "time": F.Scalar(np.int64, optional=True),
        "vertical": F.ClassLabel(names=["cars", "food"]),
        "tags": F.Sequence(F.ClassLabel(names=["red", "wool"])),
        "text": F.Sequence(F.Text()),
        "objects": F.Sequence({"box": F.BBoxFeature(), "area": np.int64}),
    }
    post = {
        "user": {"id": 7, "name": "ann"},
        "id": 2**63 + 1,
        "image": photo.getvalue(),
        "time": None,
        "vertical": "food",
        "tags": ["wool", "red"],
        "text": ["a red", "coat"],
        "objects": [{"box": F.BBox(0.0, 0.0, 1.0, 1.0), "area": 3}],
    }
    dataset = build(tmp_path, fields, train=[post])
    posts = read_posts(dataset)
    assert posts.table.select("owner", "post_id", "vertical", "hashtags", "title").rows() == [
        ("ann", str(2**63 + 1), "food", ["wool", "red"], "a red coat")
    ]
    assert Path(posts.table["image"][0]).read_bytes() == photo.getvalue()
    assert "no meaningful order" in warnings(posts)
    assert read_posts(dataset, TableOptions(columns="owner=user.id")).table["owner"][0] == "7"


def test_a_test_split_that_shares_owners_holds_posts_out(tmp_path):
    posts = read_posts(build(tmp_path, FIELDS, train=looks("ab"), test=looks("a", 2)))
    assert posts.table.sort("title").select("split", "held_out").rows() == [
        *[(None, False)] * 2,
        (None, True),
    ]
    assert "both in the split 'test'" in warnings(posts)


def test_a_split_field_or_the_option_overrides_the_splits_name(tmp_path):
    train, test = ([post | {"split": "train"} for post in looks(owner)] for owner in "ab")
    dataset = build(tmp_path, FIELDS | {"split": F.Text()}, train=train, test=test)
    assert set(read_posts(dataset).table["split"]) == {"train"}
    assert set(read_posts(dataset, TableOptions(columns="split=")).table["split"]) == {None}


def test_several_versions_or_damaged_metadata_are_refused(tmp_path):
    dataset = build(tmp_path, FIELDS, train=looks("a"))
    (dataset / "small").mkdir()
    (dataset / "small/2.0.0").symlink_to(dataset / "1.0.0")
    with pytest.raises(InputError, match="several TFDS datasets: '1.0.0', 'small/2.0.0'"):
        read_posts(dataset)
    assert read_posts(dataset / "small").table.height == 1
    (dataset / "1.0.0/dataset_info.json").write_text("{")
    with pytest.raises(InputError, match="TFDS cannot open .*1.0.0"):
        read_posts(dataset / "1.0.0")


def test_a_prepared_folder_with_no_manifest_is_plain_tfds(tmp_path):
    table, out = tmp_path / "posts.parquet", tmp_path / "out"
    posts_frame().drop("time", strict=False).write_parquet(table)
    run("prepare", TINY, data=table, out=out)
    (out / "fashion_its.json").unlink()
    posts, kept = read_posts(out), pl.exclude("row", "feature_row")
    assert posts.table.select(kept).equals(read_posts(table).table.select(kept))
    assert not warnings(posts)
    assert "480 posts of 40 owners" in run("prepare", TINY, data=out, out=tmp_path / "again")
