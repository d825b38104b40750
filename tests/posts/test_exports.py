"""Other programs' exports give the right posts, or a refusal that gives the fix."""

import bz2
import gzip
import io
import json
import logging
import lzma
import zipfile
from datetime import datetime
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fashion_its.errors import InputError
from fashion_its.posts import Needs, TableOptions, checks, read_posts, source_files
from fashion_its.posts.formats import json_records, streams
from fashion_its.storage.caches import cache_dir

JPEG, PNG = b"\xff\xd8\xff\xe0\0one", b"\x89PNG\r\n\x1a\n\0two"
OLD, NEW = 1_600_000_000, 1_700_000_000


def rows(posts, *names):
    return posts.table.select(names).rows()


def titles(posts):
    return posts.table["title"].to_list()


def photos(posts, folder):
    return [path and path.removeprefix(f"{folder}/") for path in posts.table["image"]]


def warnings(posts):
    return " ".join(text for level, text in posts.messages if level == logging.WARNING)


def parquet(**columns):
    data = io.BytesIO()
    pl.DataFrame(columns).write_parquet(data)
    return data.getvalue()


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


@pytest.mark.parametrize(
    ("name", "new", "old"),
    [
        ("created", "Fri Mar 09 10:00:00 +0000 2018", "Thu Mar 08 10:00:00 +0000 2018"),
        ("erstellt", "14.03.2018", "13.03.2018"),
        ("", "2018-03-09", "2018-03-08"),
        ("uploadTime", NEW, OLD),
        ("posted", NEW * 1000, OLD * 1000),
        ("day", 20180309, 20180308),
        ("comment_date", "3/14/18", "3/13/18"),
    ],
)
def test_the_only_column_of_dates_orders_the_posts(read, name, new, old):
    text = f"{name},owner,title,date_crawled\n{new},a,new,2020-01-01\n{old},a,old,2020-01-02\n"
    assert titles(read(text)) == ["old", "new"]
    for setting in ("time=", "date="):
        assert titles(read(text, columns=setting)) == ["new", "old"]


def test_dates_are_found_late_nested_typed_and_beside_an_empty_time(read):
    late = "owner,title,post_date\n" + "a,undated,\n" * 5000 + "a,new,2020-01-02\na,old,2020-01-01"
    assert titles(read(late))[-2:] == ["old", "new"]
    assert titles(read("owner,title,time,on\na,new,,2020-01-02\na,old,,2020-01-01"))[0] == "old"
    days = [datetime(2020, 1, 2), datetime(2020, 1, 1)]
    frame = pl.DataFrame({"owner": "a", "title": ["new", "old"], "meta": [{"x": d} for d in days]})
    saved = read(parquet(**frame.to_dict()), "a.parquet")
    for posts in (saved, read_posts(frame), read_posts(frame.to_pandas())):
        assert titles(posts) == ["old", "new"]


def test_numbers_and_page_links_are_neither_dates_nor_photos(read):
    posts = read(
        "owner,title,price,order,created_by,size,build,year,link,photo_page,avatar,note\n"
        f"a,x,45000,{NEW},{NEW},10/12/14,1.2.10,2020,https://a.test/p/1,https://a.test/1,1.jpg,"
        "worn on 2020-01-02 by the sea\n"
    )
    assert rows(posts, "time", "image") == [(None, None)]
    assert not warnings(posts)


@pytest.mark.parametrize(
    ("header", "cells", "message", "fix"),
    [
        ("made,seen", "2020-01-01,2020-01-02", "'made', 'seen'.*columns=time=NAME", "time=made"),
        ("front,back", "1.jpg,2.jpg", "'front', 'back'.*columns=image=NAME", "image=back"),
        ("shown", "3 days ago", "'3 days ago'.*columns=time=$", "time="),
        ("vu", "26 avril 2017", "'26 avril 2017'.*columns=time=$", "time="),
        ("date", "Two years", "'Two years'.*columns=time=$", "date="),
    ],
)
def test_a_doubt_is_refused_with_a_fix_that_works(read, header, cells, message, fix):
    text = f"owner,title,{header}\na,hat,{cells}\n"
    with pytest.raises(InputError, match=message):
        read(text)
    assert titles(read(text, columns=fix)) == ["hat"]


def test_a_doubt_that_changes_no_post_is_a_warning(read):
    for cells in ("2020-01-01,2020-01-02", "//a.test/1.jpg,//a.test/2.jpg"):
        assert "'p', 'q'" in warnings(read(f"sku,title,p,q\n1,hat,{cells}", needs=Needs.CONTENT))
    assert "1/2/2020" in warnings(read("sku,title,launch\n1,hat,1/2/2020", needs=Needs.CONTENT))
    edited = read("owner,title,edited\na,x,2020-01-01\na,y,\na,z,\n")
    assert titles(edited) == ["x", "y", "z"]
    assert "'edited'" in warnings(edited)


def test_numbers_that_may_be_dates_are_named(read):
    text = f"owner,title,Zeitpunkt\na,new,{NEW}\na,old,{OLD}\n"
    assert "'Zeitpunkt' may hold Unix times" in warnings(read(text))
    assert titles(read(text, columns="time=Zeitpunkt")) == ["old", "new"]
    assert not warnings(read(text, columns="time="))


def test_other_columns_leave_a_plain_tables_posts_as_they_were(read):
    def posts(text):
        return rows(read(text), "owner", "post_id", "title", "hashtags")

    # Stored models know their data by these ids.
    expected = [("a", "a237b1bfc381:2", "hat", []), ("a", "a237b1bfc381:3", "cap", [])]
    assert posts("owner,title\na,hat\na,cap\n") == expected
    assert posts("owner,title,body,asin\na,hat,x,1\na,cap,y,2\n") == expected
    assert posts("owner,title,made\na,hat,2020-01-01\na,cap,2020-01-02\n") == expected
    assert posts("user,title,tweet_id\na,hat,1\na,cap,2\n") == expected
    assert posts("user,name,text\na,Ann,hat\na,Ann,cap\n") == expected
    nested = {"user": "a", "text": "hat", "product": {"title": "x", "id": 1}}
    assert rows(read(json.dumps([nested]), "a.json"), "title") == [("hat",)]


def test_messages_are_logged_once_and_kept(read, caplog):
    caplog.set_level(logging.INFO, "fashion_its")
    posts = read("user,id,sku,text,made\na,1,2,hat,2020-01-01\n", max_fans=9)
    assert posts.messages == [(record.levelno, record.getMessage()) for record in caplog.records]
    (used,) = [text for level, text in posts.messages if level == logging.INFO]
    assert "owner from 'user'; post_id from 'id'; caption from 'text'; time from 'made'" in used
    assert "not 'sku'" in warnings(posts)
    assert "no fans column" in warnings(posts)
    assert len(read("owner,title\na,hat\n").messages) == 1


def tweet(n, time, text):
    user = {"id": 9, "name": "Ann A", "screenName": "ann", "created_at": "2001-01-01"}
    return {"id": n, "created_at": time, "full_text": text, "user": user}


def toot(n, time, text):
    html = text.replace("#ootd", '<a href="https://a.test/t" rel="tag">#<span>ootd</span></a>')
    note = {"content": f"<p>{html}</p>", "published": time, "updated": "2030-01-01"}
    return {"id": n, "actor": "ann", "published": time, "object": note}


def clip(n, time, text):
    seconds = int(datetime.fromisoformat(time).timestamp())
    author = {"name": "ann", "avatar": "https://a.test/ann.jpg"}
    return {"id": n, "desc": text, "createTime": seconds, "authorMeta": author}


def edge(n, time, text):
    caption = {"edges": [{"node": {"text": text}}]}
    node = {"shortcode": n, "taken_at": time, "display_url": "https://a.test/1.jpg"}
    return {"node": node | {"edge_media_to_caption": caption}}


def look(n, time, text):
    comments = [{"username": "bo", "text": "nice", "shown": "2030-01-01"}]
    return {"id": n, "shown": time, "caption": {"text": text}, "comments": comments}


@pytest.mark.parametrize(
    ("post", "wrap"),
    [
        (tweet, lambda posts: posts),
        (tweet, lambda posts: dict(enumerate(posts))),
        (toot, lambda posts: {"type": "OrderedCollection", "orderedItems": posts}),
        (clip, lambda posts: {"result": {"clips": posts}}),
        (edge, lambda posts: {"data": {"username": "ann", "timeline": {"edges": posts}}}),
        (look, lambda posts: {"username": "ann", "description": "My bio", "posts": posts}),
        (look, lambda posts: [{"user": "ann", "posts": posts}, {"user": "bo", "posts": []}]),
    ],
)
def test_nested_json(read, post, wrap):
    posts = [post("2", "2020-01-02", "new #ootd"), post("1", "2020-01-01", "old")]
    assert rows(
        read(json.dumps(wrap(posts)), "a.json"), "owner", "post_id", "title", "hashtags"
    ) == [
        ("ann", "1", "old", []),
        ("ann", "2", "new", ["ootd"]),
    ]


def test_a_nested_field_can_be_mapped(read):
    text = json.dumps([tweet("1", "2020-01-01", "hat")])
    assert rows(read(text, "a.json", columns="owner=user.name"), "owner") == [("Ann A",)]


def test_a_posts_parts_are_not_posts(read, tmp_path):
    outfit = {"name": "Walk", "set_id": 5, "desc": "#sea", "image": "5.jpg"}
    outfit["items"] = [{"name": "coat", "image": "1.jpg"}, {"name": "hat", "image": "2.jpg"}]
    for document in (outfit, [outfit]):
        posts = read(json.dumps(document), "a.json", needs=Needs.CONTENT)
        assert rows(posts, "post_id", "title", "hashtags") == [("5", "Walk", ["sea"])]
        assert photos(posts, tmp_path) == ["5.jpg"]


def garbled(text):
    return text.encode().decode("latin-1")


@pytest.mark.parametrize("place", ["", "your_instagram_activity/content/", "content/"])
def test_instagrams_download(tmp_path, write, place):
    def media(name, time, title=""):
        return {"uri": f"media/posts/{name}", "creation_timestamp": time, "title": garbled(title)}

    carousel = {"title": garbled("I’m #été 🧥"), "creation_timestamp": NEW}
    carousel["media"] = [media(name, NEW) for name in ("0.mp4", "1.jpg", "2.jpg")]
    singles = [{"media": [media("3.jpg", OLD + 1, "café")]}, {"media": [media("4.mp4", OLD, "a")]}]
    files = {f"{place}posts_1.json": [carousel], f"{place}posts_2.json": singles}
    write({name: json.dumps(posts) for name, posts in files.items()})
    write({"media/posts/1.jpg": "", "media/posts/3.jpg": ""})
    for source in (tmp_path, tmp_path / place):
        posts = read_posts(source)
        assert rows(posts, "owner", "title", "hashtags") == [
            ("me", "a", []),
            ("me", "café", []),
            ("me", "I’m 🧥", ["été"]),
        ]
        assert photos(posts, tmp_path) == [None, "media/posts/3.jpg", "media/posts/1.jpg"]
        assert source_files(source) == [tmp_path / name for name in files]
    assert titles(read_posts(tmp_path / place / "posts_2.json", needs=Needs.CONTENT)) == [
        "a",
        "café",
    ]


def test_other_downloads_of_ones_own_posts(read):
    facebook = [
        {"timestamp": time, "title": "Ann posted.", "data": [{"x": 1}, {"post": garbled(text)}]}
        for time, text in ((NEW, "né"), (OLD, "old"))
    ]
    dated = (("2020-01-02", "né"), ("2020-01-01", "old"))
    tweets = [{"tweet": {"created_at": time, "full_text": text}} for time, text in dated]
    videos = {"Video": {"VideoList": [{"Date": time, "Title": text} for time, text in dated]}}
    for posts in (
        read(json.dumps(facebook), "your_posts_1.json"),
        read("window.YTD.tweets.part0 = " + json.dumps(tweets, indent=1), "tweets.js"),
        read(json.dumps(videos), "user_data.json", columns="owner="),
    ):
        assert rows(posts, "owner", "title") == [("me", "old"), ("me", "né")]


def test_an_instaloader_folder(tmp_path, write):
    one, two = "ann/2024-05-01_09-00-00_UTC", "ann/2024-05-02_09-00-00_UTC"
    write({f"{one}.jpg": "", f"{one}.txt": "tee #basics\n", f"{one}_profile_pic.jpg": ""})
    write({f"{two}_10.jpg": "", f"{two}_2.jpg": "", f"{two}.txt": "kimono"})
    for source in (tmp_path, tmp_path / "ann"):
        posts = read_posts(source)
        assert rows(posts, "owner", "time", "title", "hashtags") == [
            ("ann", datetime(2024, 5, 1, 9), "tee", ["basics"]),
            ("ann", datetime(2024, 5, 2, 9), "kimono", []),
        ]
        assert photos(posts, tmp_path) == [f"{one}.jpg", f"{two}_2.jpg"]
        assert tmp_path / f"{one}.txt" in source_files(source)


SHOPS = {
    "variants.csv": "Handle,Title,Body (HTML),Vendor,Published,Variant SKU,Image Src\n"
    "p,Parka,<h2>Waxed</h2>,Fern,true,p-s,\np,,,,,p-m,https://a.test/p.jpg?v=1\n"
    "p,,,,,p-l,https://a.test/x.jpg\ns,Shirt,Loose,Fern,true,s-s,https://a.test/s.jpg\n",
    "parents.csv": "ID,SKU,Name,Description,Brands,Images,Parent\n"
    'p,P1,Parka,Waxed,Fern,"https://a.test/p.jpg, https://a.test/x.jpg",\n'
    "3,P2,Parka - S,,,,P1\ns,S1,Shirt,Loose,Fern,https://a.test/s.jpg,\n4,S2,Shirt - S,,,,id:s\n",
    "blank ids.csv": "sku,name,description,manufacturer,base_image\n"
    "p,Parka,Waxed,Fern,/no-such-top/p.jpg\n,,,,/no-such-top/x.jpg\ns,Shirt,Loose,Fern,s.jpg\n",
    "numbered.csv": "listing_id,TITLE,DESCRIPTION,shop_name,IMAGE1,IMAGE2\n"
    "p,Parka,Waxed,Fern,p.jpg,x.jpg\ns,Shirt,Loose,Fern,,s.jpg\n",
    "lists.jsonl": "\n".join(
        json.dumps(
            {"asin": name[0].lower(), "title": name, "description": [text], "store": "Fern"}
            | {"images": [{"thumb": "x.jpg", "large": f"{name[0].lower()}.jpg"}]}
        )
        for name, text in (("Parka", "Waxed"), ("Shirt", "Loose"))
    ),
    "feed.xml": '<!DOCTYPE rss><rss xmlns:g="urn:g"><channel><title>Shop</title>'
    + "".join(
        f"<item><g:id>{key}</g:id><title>{name}</title><description>{text}</description>"
        f"<link>https://a.test/{key}</link><g:image_link>https://a.test/{key}.jpg</g:image_link>"
        "<g:additional_image_link>https://a.test/x.jpg</g:additional_image_link>"
        "<g:brand>Fern</g:brand></item>"
        for key, name, text in (("p", "Parka", "Waxed"), ("s", "Shirt", "Loose"))
    )
    + "</channel></rss>",
}


@pytest.mark.parametrize("name", SHOPS)
def test_a_shops_export_gives_a_post_for_each_product(read, tmp_path, name):
    posts = read(SHOPS[name], name, needs=Needs.CONTENT, photos=str(tmp_path))
    assert rows(posts, "owner", "post_id", "title") == [
        ("Fern", "p", "Parka Waxed"),
        ("Fern", "s", "Shirt Loose"),
    ]
    first = "no-such-top/p.jpg" if name == "blank ids.csv" else "p.jpg"
    assert photos(posts, tmp_path) == [first, "s.jpg"]


def test_rows_that_say_something_new_are_not_folded(read):
    with pytest.raises(InputError, match="duplicate of row 2"):
        read("sku,title\n1,hat\n1,cap\n", needs=Needs.CONTENT)
    assert titles(read("post_id,title,image\n1,hat,1.jpg\n,,2.jpg", needs=Needs.CONTENT)) == [
        "hat",
        "",
    ]
    assert titles(read("asin,name\n1,hat\n1,cap\n", needs=Needs.CONTENT)) == ["hat", "cap"]


def test_a_list_of_photos_gives_its_first(tmp_path):
    cells = [
        *(["a.jpg", "b.jpg"], "['a.jpg', 'b.jpg']", '[{"w": 1, "url": "a.jpg"}]'),
        *("a.jpg|b.jpg", "a.jpg, b.jpg", "https://a.test/a.jpg https://a.test/b.jpg"),
    ]
    frame = pd.DataFrame({"owner": "a", "image": [*cells, "[]", "[1] a, b.jpg"]})
    posts = read_posts(frame, TableOptions(photos=str(tmp_path)))
    assert photos(posts, tmp_path) == ["a.jpg"] * len(cells) + [None, "[1] a, b.jpg"]


def test_two_addresses_never_share_a_file(read, write, tmp_path):
    tails = [
        "17/main.jpg",
        "18/main.jpg",
        "19/main.jpg",
        "20/main.jpg",
        "i?n=1",
        "i?n=2",
        "z/o.jpg",
    ]
    text = "owner,image\n" + "".join(f"a,https://x.test/{tail}\n" for tail in [*tails, "z/o.jpg"])
    write(dict.fromkeys(["main.jpg", "17/main.jpg", "x.test/18/main.jpg", "i", "o.jpg"], ""))
    posts = read(text, photos=str(tmp_path))
    absent = [f"x.test/{tail}" for tail in tails[2:6]]
    assert photos(posts, tmp_path) == ["17/main.jpg", "x.test/18/main.jpg", *absent, *["o.jpg"] * 2]
    assert "4 photos have the same file name" in warnings(posts)


def test_photos_named_without_a_suffix(read, write, tmp_path):
    write(dict.fromkeys(["p/01.png", "p/0/02.jpg", "p/0/03.jpg", "p/1/03.jpg"], ""))
    text, options = "article,title\n01,a\n02,b\n03,c\n", {"photos": str(tmp_path / "p")}
    posts = read(text, needs=Needs.CONTENT, columns="post_id=article,image=article", **options)
    assert posts.table["post_id"].to_list() == ["01", "02", "03"]
    assert photos(posts, tmp_path) == ["p/01.png", "p/0/02.jpg", "p/03"]
    assert "image=NAME" in warnings(read(text, needs=Needs.CONTENT, **options))


@pytest.mark.parametrize("name", ["image", "pixels"])
def test_embedded_photos_are_stored_by_their_content(read, name, tmp_path, monkeypatch):
    contents = [JPEG, PNG, JPEG]
    for cells in (contents, [{"bytes": data, "path": "0.jpg"} for data in contents]):
        posts = read(parquet(**{name: cells}, text=list("abc")), "a.parquet", needs=Needs.CONTENT)
        paths = list(map(Path, posts.table["image"]))
        assert [path.read_bytes() for path in paths] == contents
        assert paths[0] == paths[2]
        assert paths[0].parent == cache_dir("embedded")
    monkeypatch.setenv("FASHION_ITS_CACHE", str(tmp_path / "another cache"))
    again = read_posts(tmp_path / "a.parquet", needs=Needs.CONTENT)
    assert rows(again, "post_id") == rows(posts, "post_id")


def test_a_hugging_face_image_folder(tmp_path, write):
    write({"train/metadata.jsonl": '{"file_name": "a.jpg", "text": "coat"}', "train/a.jpg": ""})
    write({"test/metadata.csv": "file_name,text\na.jpg,hat\n", "test/a.jpg": ""})
    posts = read_posts(tmp_path, needs=Needs.CONTENT)
    assert rows(posts, "owner", "title") == [(None, "hat"), (None, "coat")]
    assert photos(posts, tmp_path) == ["test/a.jpg", "train/a.jpg"]
    assert [file.name for file in source_files(tmp_path)] == ["metadata.csv", "metadata.jsonl"]
    with pytest.raises(InputError, match="no owner column"):
        read_posts(tmp_path)
    (tmp_path / "test").rename(tmp_path / "ann")
    assert rows(read_posts(tmp_path, needs=Needs.CONTENT), "owner")[0] == ("ann",)


def test_a_folder_of_parquet_parts(tmp_path, write):
    parts = {f"d/owner={name}/part-0.parquet": parquet(title=[name * 2]) for name in "ab"}
    write(parts | {"d/_SUCCESS": "", "d/_temporary/part-1.parquet": ""})
    for source in (tmp_path, tmp_path / "d"):
        assert rows(read_posts(source), "owner", "title") == [("a", "aa"), ("b", "bb")]
        assert source_files(source) == [tmp_path / name for name in parts]
    write({"e/part-0.parquet": parquet(title=["x"])})
    with pytest.raises(InputError, match="posts in both.*Name one"):
        read_posts(tmp_path)


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}
TABLES = {
    "csv": "owner,title\na,café\n".encode("utf-16"),
    "json": '[{"owner": "a", "title": "café"}]'.encode(),
    "parquet": parquet(owner=["a"], title=["café"]),
}


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("packing", [*PACKERS, "zip"])
def test_a_compressed_table(read, tmp_path, monkeypatch, kind, packing):
    pack = PACKERS.get(packing, lambda data: zipped({f"d/a.{kind}": data, "d/._a": ""}))
    name, data = f"posts.{kind}.{packing}", pack(TABLES[kind])
    assert titles(read(data, name)) == titles(read_posts(tmp_path)) == ["café"]
    with pytest.raises(InputError, match=f"{name} cannot be unpacked"):
        read(data[:-12], name)
    if kind != "csv":
        for module in (checks, streams, json_records):
            monkeypatch.setattr(module, "MAX_DOCUMENT_BYTES", 20)
        with pytest.raises(InputError, match="holds over 20 bytes"):
            read(data, name)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.zip", zipped({"a.csv": "", "b.csv": ""}), "2 files.*Unpack"),
        ("a.tar.gz", gzip.compress(b""), "Unpack"),
        ("a.xml", "<rss><item>", "not a feed"),
        (
            "a.xml",
            '<!DOCTYPE a [<!ENTITY b SYSTEM "c.txt">]><a><item><title>&b;</title></item></a>',
            "undefined entity",
        ),
        ("a.json", '{"liked": [{"title": "a"}], "saved": [{"title": "b"}]}', "'liked', 'saved'"),
        ("a.csv", "user,body\na," + "x" * 100_001, "caption has over 100,000"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_an_export_that_cannot_be_read_is_named(read, name, data, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(data, name)


def test_a_list_says_where_each_tag_ends():
    tags = ["First Date", "fall"]
    cells = [tags, str(tags), json.dumps(tags), [{"name": tag} for tag in tags], "First Date, fall"]
    posts = read_posts(pd.DataFrame({"owner": "a", "tags": cells}))
    assert posts.table["hashtags"].to_list() == [tags] * 4 + [["First", "Date", "fall"]]


def test_a_title_that_spills_under_unnamed_columns_is_rejoined(read):
    posts = read("owner,title,,\na,Tie, Pin and Scarf,\na,Top,,\n")
    assert titles(posts) == ["Tie, Pin and Scarf", "Top"]
    assert "row 2" in warnings(posts)
    shifted = read("owner,title,price,\na,Tie, Pin,3\n")
    assert "no column name" in warnings(shifted)


def test_a_lone_carriage_return_ends_a_row_only_if_the_row_is_whole(read):
    posts = read("owner,title,tags\na,one\rtwo,x\na,three,y\rz\na,four,\ra,five,\r\n")
    assert rows(posts, "row", "title", "hashtags") == [
        (2, "one two", ["x"]),
        (3, "three", ["y", "z"]),
        (4, "four", []),
        (5, "five", []),
    ]
