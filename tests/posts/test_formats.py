"""Every way of saving a table gives the posts of the clean file, or a message with the cause."""

import csv
import io
import json
import subprocess
import sys
from datetime import UTC, datetime

import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from fashion_its.errors import InputError
from fashion_its.posts import SCHEMA, Needs, TableOptions, read_posts

HEADER = ["owner", "post_id", "time", "title", "hashtags"]
ROWS = [
    ["007", "1", "2017-04-26 10:30:00", 'Café, "red"; ok', "#ootd #été"],
    ["7", "2", "2017-04-27 00:00:00", "", "#denim"],
    ["NA", "3", "2017-04-28 00:00:00", "null", ""],
    ["null", "4", "", "two\nlines", ""],
]
EXPECTED = [
    ("007", "1", datetime(2017, 4, 26, 10, 30), 'Café, "red"; ok', ["ootd", "été"]),
    ("7", "2", datetime(2017, 4, 27), "", ["denim"]),
    ("NA", "3", datetime(2017, 4, 28), "null", []),
    ("null", "4", None, "two lines", []),
]
OBJECTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def as_csv(rows=(HEADER, *ROWS), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def as_xlsx(**sheets):
    data = io.BytesIO()
    with xlsxwriter.Workbook(data, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return data.getvalue()


def content(posts):
    assert posts.table.schema == SCHEMA
    return posts.table.select(HEADER).rows()


SAVED = {
    "clean.csv": as_csv(),
    "semicolons.CSV": as_csv(delimiter=";"),
    "comma in a name.csv": as_csv(
        [[*HEADER, "price, EUR"], *([*r, "1,5"] for r in ROWS)], delimiter=";"
    ),
    "commas in a name.csv": as_csv(
        [[*HEADER, "a,b,c,d,e,f,g"], *([*r, ""] for r in ROWS)], delimiter="\t"
    ),
    "pipes[1].txt": as_csv(delimiter="|"),
    "unicode text.txt": as_csv(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "bom.csv": as_csv(quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "mac.csv": as_csv(quoting=csv.QUOTE_ALL, lineterminator="\r"),
    "sep.csv": "sep=;\n" + as_csv(delimiter=";"),
    "titles.csv": 'My 12" export\nUser,me\n\n' + as_csv() + "  \n,,,,\n",
    "spaces.csv": as_csv(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "names.csv": as_csv([["Username ", "Post ID", "DATE", " Title", "Tags"], *ROWS]),
    "joined.csv": as_csv([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "trailing.csv": as_csv([HEADER, *([*row, ""] for row in ROWS)]),
    "short rows.csv": as_csv([HEADER, *ROWS[:2], ROWS[2][:4], ROWS[3][:4]]),
    "lines.jsonl": "\n\n".join(map(json.dumps, OBJECTS)),
    "sparse.jsonl": "\n".join(json.dumps({k: v for k, v in o.items() if v}) for o in OBJECTS),
    "array.json": json.dumps(OBJECTS, indent=2),
    "wrapped.json": json.dumps({"count": 4, "posts": OBJECTS}) + "\n",
    "book.xlsx": as_xlsx(notes=[["Read me"]], posts=[["Export"], [], HEADER, [], *ROWS]),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_table_gives_the_clean_posts(read, name):
    assert content(read(SAVED[name], name)) == EXPECTED


def test_typed_tables_give_the_clean_posts(tmp_path):
    frame = pl.DataFrame(EXPECTED, HEADER, orient="row").with_columns(
        pl.col("owner").cast(pl.Categorical),
        pl.col("post_id").cast(pl.Float64),
        pl.col("time").dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo"),
        unused=pl.struct("title"),
    )
    frame.write_parquet(tmp_path / "posts.parquet")
    pandas = frame.to_pandas()
    for source in (frame, pandas, pandas.set_index("owner"), tmp_path / "posts.parquet", tmp_path):
        assert content(read_posts(source)) == EXPECTED


def test_numbers_among_text_stay_as_they_were_typed(read):
    owners = [7, "007", 8.0, "7.0", 123456789012345]
    expected = ["7", "007", "8", "7.0", "123456789012345"]
    for posts in (
        read(as_xlsx(a=[["owner", "title"], *([owner, 1] for owner in owners)]), "a.xlsx"),
        read("\n".join(json.dumps({"owner": owner, "title": 1}) for owner in owners), "a.jsonl"),
        read_posts(pd.DataFrame({"owner": owners, "title": 1})),
    ):
        assert posts.table["owner"].to_list() == expected
        assert set(posts.table["title"]) == {"1"}


def test_date_cells_need_no_date_order(read):
    day = datetime(2020, 1, 2)
    noon = day.replace(hour=12)
    book = as_xlsx(a=[["owner", "date", "time", "title"], ["a", day, noon.time(), "x"]])
    assert read(book, "a.xlsx").table["time"].to_list() == [noon]
    frame = pd.DataFrame(
        {"owner": "a", "time": [day.date(), noon.replace(tzinfo=UTC)], "title": ""}
    )
    assert read_posts(frame).table["time"].to_list() == [day, noon]


def test_rows_are_numbered_as_the_user_sees_them(read):
    assert read(SAVED["titles.csv"]).table["row"].to_list() == [5, 6, 7, 8]
    assert read(SAVED["book.xlsx"], "a.xlsx").table["row"].to_list() == [5, 6, 7, 8]
    assert read(SAVED["lines.jsonl"], "a.jsonl").table["row"].to_list() == [1, 3, 5, 7]


def test_options_settle_what_a_file_cannot(read):
    assert content(read(as_csv().encode("cp1252"), encoding="cp1252")) == EXPECTED
    assert content(read(SAVED["bom.csv"], encoding="cp1252")) == EXPECTED
    two = as_xlsx(old=[HEADER, ROWS[0]], new=[HEADER, *ROWS])
    assert content(read(two, "a.xlsx", sheet="new")) == EXPECTED
    mapped = read(
        "owner,who,body,id\nx,a,hat,1\ny,a,cap,1\n", columns="owner=Who, title=body,post_id="
    )
    assert mapped.table.select("owner", "title").rows() == [("a", "hat"), ("a", "cap")]


def test_one_mapping_serves_a_catalogue_with_the_usual_names(read):
    posts = read("post_id,title\n1,hat\n", needs=Needs.CONTENT, columns="owner=who,title=body")
    assert posts.table.select("owner", "post_id", "title").rows() == [(None, "1", "hat")]


@pytest.mark.parametrize("header", ["tags,likes", "tags,id"])
def test_a_post_is_not_taken_for_the_header(read, header):
    posts = read(f'{header}\nhat,1\n"photo,brand,date",2\ntext,3\n', needs=Needs.CONTENT)
    assert posts.table["hashtags"].to_list() == [["hat"], ["photo", "brand", "date"], ["text"]]


def test_damaged_text_in_parquet_is_refused(read):
    data = io.BytesIO()
    pl.DataFrame({"owner": ["a"], "title": ["hat"]}).write_parquet(data, compression="uncompressed")
    with pytest.raises(InputError, match="not a whole Parquet file"):
        read(data.getvalue().replace(b"hat", b"h\xfft"), "a.parquet")


def test_half_an_emoji_is_dropped(read):
    assert read('{"owner": "a", "title": "hat \\ud83d"}', "a.jsonl").table["title"][0] == "hat"


REFUSED = [
    ("a.csv", "", "has no posts"),
    ("a.csv", "owner,title\n", "has no posts"),
    ("a.csv", "who,title\na,b\n", "no owner column.*'who', 'title'.*table.columns"),
    ("a.csv", "owner,price\na,1\n", "no title or hashtags.*'owner', 'price'"),
    ("a.csv", "user,brand,title\na,b,c\n", "'user' or 'brand'"),
    ("a.csv", "owner,title,Title\na,b,c\n", "two columns named 'title'"),
    ("a.csv", "owner,title\na,café\n".encode("cp1252"), "not utf-8.*table.encoding"),
    ("a.csv", "owner,title\na,b\n".encode("utf-16-le"), "table.encoding"),
    ("a.csv", 'owner,title\na,"open\nb,hat\nc,cap\n', "row 2: a quote is not closed"),
    ("a.csv", 'owner,title\na,"open\nb,"hat"\n', "row 2: a quote is not closed"),
    ("a.csv", 'owner,title\na,hat\nb,"cut of', "row 3: a quote is not closed"),
    ("a.csv", "owner,title\na,red, hat\n", "row 2.*3 cell"),
    ("a.csv", "owner,title,tags\na,cap,\na,red, hat,\n", "row 3.*4 cell"),
    ("a.csv", "owner,title\na,red\nhat\n", "row 3.*1 cell"),
    ("a.csv", "owner,title\na," + "x" * 100_001, "row 2: the title has over 100,000"),
    ("a.csv", "owner,title\na," + "x" * 4_000_001, "row 2: the row has over 4,000,000"),
    ("a.jsonl", '{"owner": "a"}\n{"owner": \n', "line 2: not valid JSON"),
    ("a.jsonl", '{"owner": {"x": 1}, "title": "x"}', "row 1: the owner cell is .*not text"),
    ("a.json", "[1]", "row 1: 1 is not an object"),
    ("a.json", "[" * 100_000, "nested too deeply"),
    ("a.parquet", as_csv(), "not a whole Parquet file"),
    ("a.xlsx", as_csv(), "not a workbook"),
    ("a.xlsx", as_xlsx(a=[HEADER, *ROWS], b=[HEADER, *ROWS]), "'a', 'b'.*table.sheet"),
    ("a.xlsx", as_xlsx(a=[[None] * 16_000 + ["x"], *[[]] * 10_000, ["x"]]), "100,000,000 cells"),
    ("a.csv.gz", b"\x1f\x8b", "cannot be unpacked"),
]


@pytest.mark.parametrize(("name", "data", "message"), REFUSED, ids=[case[2] for case in REFUSED])
def test_a_bad_file_is_named_with_the_cause(read, name, data, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(data, name)


@pytest.mark.parametrize(
    "option",
    [
        {"columns": "who=owner"},
        {"columns": "time=when"},
        {"encoding": "klingon"},
        {"date_order": "ydm"},
        {"latest_posts": -1},
        {"photos": "no such folder"},
        {"sheet": "b"},
    ],
)
def test_a_bad_option_is_named(read, option):
    with pytest.raises(InputError, match=f"--config.table.{next(iter(option))}"):
        read(as_xlsx(a=[["owner", "title"], ["a", "b"]]), "a.xlsx", **option)


def test_a_missing_file_is_named():
    with pytest.raises(InputError, match="no file or folder 'absent.csv'"):
        read_posts("absent.csv", TableOptions())


def test_a_clean_table_needs_no_slow_import(tmp_path):
    (tmp_path / "a.csv").write_text(as_csv(), encoding="utf-8")
    code = "import sys, fashion_its.posts as p; p.read_posts(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.csv"], text=True)
    assert not {"jax", "pandas", "pyarrow", "tensorflow_datasets", "fastexcel"} & set(
        loaded.split()
    )
