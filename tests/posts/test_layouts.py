"""The Lookbook crawl, folders of photos, and the brand authors' release."""

import collections
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from fashion_its.errors import InputError
from fashion_its.posts import Needs, TableOptions, read_posts, source_files
from fashion_its.posts.formats.row_map import read_row_map


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def user(name, fans):
    return {
        "general_info": {"ID": name, "personal_info": {"n_fans": fans}},
        "photo_info": {
            "photo_url": [f"//a.test/looks/{name}{n}.jpg?1" for n in (3, 2, 1)],
            "title": ["third", "second", "first"],
            "date": ["May 2, 2017", "May 1, 2017", "May 1, 2017"],
            "hashtag": [["#a", "b"], [], ["c"]],
        },
    }


USERS = [user("ann", "7,000"), user("bo", "7.1k")]
CRAWLS = {
    "list": {"crawl.json": json.dumps(USERS)},
    "lines": {"crawl.json": "\n".join(map(json.dumps, USERS))},
    "one after another": {"crawl.json": "".join(json.dumps(u, indent=1) for u in USERS)},
    "by id": {"crawl.json": json.dumps(dict(enumerate(USERS)))},
    "a file each": {f"{n}.json": json.dumps(u) for n, u in enumerate(USERS)},
}


@pytest.mark.parametrize("shape", CRAWLS)
def test_a_lookbook_crawl(tmp_path, shape):
    write(tmp_path, CRAWLS[shape] | {"photos/ann/ann3.jpg": ""})
    options = TableOptions(photos=str(tmp_path / "photos"), latest_posts=2, max_fans=7000)
    posts = read_posts(tmp_path, options)
    assert posts.table.select("owner", "title", "hashtags", "image").rows() == [
        ("ann", "second", [], f"{tmp_path}/photos/ann2.jpg"),
        ("ann", "third", ["a", "b"], f"{tmp_path}/photos/ann/ann3.jpg"),
    ]
    assert posts.left_out == {"owner has over 7,000 fans": 3, "older than the owner's 2 latest": 1}
    assert read_posts(tmp_path).table["post_id"].n_unique() == 6
    assert [file.name for file in source_files(tmp_path)] == list(CRAWLS[shape])


def test_lookbook_arrays_must_be_parallel(read):
    broken = user("ann", "1")
    broken["photo_info"]["title"].pop()
    with pytest.raises(InputError, match="user 'ann'.*'title': 2"):
        read(json.dumps(broken), "crawl.json")


def test_a_folder_of_photos(tmp_path):
    names = [
        "007/10.jpg",
        "007/2.JPG",
        "007/._2.JPG",
        "007/notes.txt",
        "b/2020/1.webp",
        "loose.png",
    ]
    write(tmp_path, dict.fromkeys(names, ""))
    (tmp_path / "b/loop").symlink_to(tmp_path)
    posts = read_posts(tmp_path)
    assert posts.table.select("owner", "image").rows() == [
        ("007", f"{tmp_path}/007/2.JPG"),
        ("007", f"{tmp_path}/007/10.jpg"),
        ("b", f"{tmp_path}/b/2020/1.webp"),
    ]
    assert posts.left_out == {"file is not a photo": 1, "photo is not in an owner's folder": 1}
    assert read_posts(tmp_path, needs=Needs.CONTENT).table["owner"].to_list()[-1] is None
    assert set(map(Path, posts.table["image"])) <= set(source_files(tmp_path))


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="no posts table and no <owner>/<photo>"):
        read_posts(tmp_path)


TABLES = {
    "brand_list.csv": "id,username,brand,vertical\n1,acme,Acme Inc,auto\n1,NA,N,food\n",
    "training/posts.csv": "acme,B,5,0,2017-01-02 10:00:00,2018-01-01\n"
    "acme,A,5,0,2017-01-01,2018-01-01\n"
    "NA,007,1,1,2017-01-01,2018-01-01\nacme,C,5,0,2017-01-02 10:00:00,2018-01-01\n",
    "testing/posts.csv": "brand_username,post_code,num_likes,num_comments,date_posted,"
    "date_crawled\n"
    "acme,C,5,0,2017-01-02 10:00:00,2018-01-01\n",
}


def release(folder, matrix, rows):
    write(folder, TABLES | {"features/map_list.pickle": pickle.dumps(rows, 0)})
    np.save(folder / "features/features.npy", matrix)
    return folder


def test_the_release_with_features(tmp_path):
    posts = read_posts(release(tmp_path, np.eye(3), {"C": 0, "007": 1, "A": 2}))
    assert posts.table.select("owner", "post_id", "vertical", "held_out", "feature_row").rows() == [
        ("acme", "A", "auto", False, 2),
        ("acme", "C", "auto", True, 0),
        ("NA", "007", "food", False, 1),
    ]
    assert isinstance(posts.image_features, np.memmap)
    assert posts.left_out == {"post is listed twice": 1, "not in features/map_list.pickle": 1}
    assert len(source_files(tmp_path)) == 5


def test_a_brand_named_like_a_column_is_no_header(tmp_path):
    rows = "acme,A,1,1,,\nmessage,B,1,1,2017-01-01,2018-01-01\n"
    write(tmp_path, TABLES | {"training/posts.csv": rows, "A.jpg": ""})
    assert read_posts(tmp_path).table["post_id"].to_list() == ["A", "C", "B"]


def test_the_release_with_photos(tmp_path):
    write(tmp_path, TABLES | {"images/A.jpg": "", "B.jpg": ""})
    images = read_posts(tmp_path).table["image"].to_list()
    assert images == [f"{tmp_path}/{name}.jpg" for name in ("images/A", "B", "C", "007")]
    assert tmp_path / "images/A.jpg" in source_files(tmp_path)


@pytest.mark.parametrize(
    ("matrix", "rows", "message"),
    [
        (np.eye(2), {"A": 2}, "training/posts.csv, row 2.*only 2 rows"),
        (np.array([[np.inf]]), {"C": 0}, "testing/posts.csv, row 2.*finite"),
        (np.zeros(3), {"A": 0}, "not a whole matrix"),
        (np.array([[{}]]), {"A": 0}, "not a whole matrix"),
        (np.eye(2), {"Z": 0}, "none of the post codes"),
        (np.eye(2), {"A": -1}, "maps 'A' to -1"),
    ],
)
def test_a_broken_release_is_refused(tmp_path, matrix, rows, message):
    with pytest.raises(InputError, match=message):
        read_posts(release(tmp_path, matrix, rows))


def test_row_maps_of_every_protocol_and_kind(tmp_path):
    rows = {"A": 0, "B": 1}
    kinds = [
        rows,
        list(rows),
        collections.OrderedDict(rows),
        {b"A": np.int64(0), b"B": np.int32(1)},
    ]
    python_2 = b"(dp0\nS'A'\np1\nI0\nsS'B'\np2\nL1L\ns."
    for data in [python_2, *(pickle.dumps(kind, n) for kind in kinds for n in range(6))]:
        assert read_row_map(write(tmp_path, {"map": data}) / "map") == rows


def test_a_pickle_cannot_run_code(tmp_path):
    marker = tmp_path / "ran"

    class MakesFile:
        def __reduce__(self):
            return open, (str(marker), "w")

    with pytest.raises(InputError, match="map_list.pickle was refused: it asks to run"):
        read_posts(release(tmp_path, np.eye(1), {"A": MakesFile()}))
    assert not marker.exists()
