"""`parse` replaces its own untouched files, and no others."""

import errno
import re
import shutil

import numpy as np
import pytest
from etils import epath
from PIL import Image, PngImagePlugin

from fashion_its import InputError
from fashion_its.errors import RunError
from fashion_its.features.photos import folder
from fashion_its.features.photos.folder import parse_folder
from fashion_its.features.photos.parser import parsing
from tests.features.drawn import parse_by_brightness, save_photos, unsign

pytestmark = pytest.mark.usefixtures("quick_parser")


@pytest.fixture
def photos(tmp_path):
    save_photos(tmp_path / "in", "a.jpg", "b.jpg", "z/c.jpg")
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def contents(place):
    return {str(p.relative_to(place)): p.read_bytes() for p in place.rglob("*") if p.is_file()}


def correct_one_pixel(path):
    """As an editor that keeps the file's notes would."""
    image, notes = Image.open(path), PngImagePlugin.PngInfo()
    for key, text in getattr(image, "text", {}).items():
        notes.add_text(key, text)
    image.putpixel((0, 0), 3)
    image.save(path, pnginfo=notes)


def assert_refused(photos, out, name):
    before = contents(out)
    with pytest.raises(InputError, match=re.escape(f"{out / name} is in") + ".*another --out"):
        parse_folder(photos, out)
    assert contents(out) == before


@pytest.mark.parametrize("name", ["z/c.png", "overlays/z/c.jpg", "label_names.txt", "z"])
def test_a_users_file_is_refused_before_anything_is_written(photos, out, name):
    (out / name).parent.mkdir(parents=True)
    if name.endswith(("png", "jpg")):
        Image.new("L", (48, 72), 5).save(out / name)
    else:
        (out / name).write_text("mine\n")
    assert_refused(photos, out, name)


@pytest.mark.parametrize("name", ["z/c.png", "overlays/z/c.jpg"])
def test_an_edited_file_is_refused(photos, out, name):
    parse_folder(photos, out)
    correct_one_pixel(out / name)
    (out / "a.png").unlink()  # It comes first, and must not be written before the refusal.
    assert_refused(photos, out, name)


def test_a_map_edited_during_the_run_is_kept(photos, out, monkeypatch):
    parse_folder(photos, out)

    def parser_and_user(pictures):
        correct_one_pixel(out / "b.png")
        return parse_by_brightness(pictures)

    monkeypatch.setattr(parsing, "shipped_parser", lambda: parser_and_user)
    with pytest.raises(InputError, match="b.png"):
        parse_folder(photos, out)
    assert Image.open(out / "b.png").getpixel((0, 0)) == 3


def test_its_own_output_is_renewed_after_a_move_and_a_new_photo(photos, out, tmp_path):
    parse_folder(photos, tmp_path / "first")
    shutil.copytree(tmp_path / "first", out)
    shutil.copy(photos / "b.jpg", photos / "a.jpg")
    parse_folder(photos, out)
    for name in ("{}.png", "overlays/{}.jpg"):
        assert contents(out)[name.format("a")] == contents(out)[name.format("b")]


def test_output_with_no_digest_or_a_wrong_one_is_refused(photos, out):
    parse_folder(photos, out)
    overlay = out / "overlays/a.jpg"
    overlay.write_bytes(overlay.read_bytes().replace(b"overlay", b"Overlay"))
    assert_refused(photos, out, "overlays/a.jpg")
    unsign(out)  # As release 0.1.0 wrote it.
    assert_refused(photos, out, "a.png")


def test_a_killed_run_is_finished_by_the_next(photos, out):
    parse_folder(photos, out)
    whole = contents(out)
    for name in ("overlays/b.jpg", "z/c.png", "overlays/z/c.jpg", "label_names.txt"):
        (out / name).unlink()
    (out / "overlays" / ".b.jpg.0123abcd.partial").write_text("half")
    parse_folder(photos, out)
    assert contents(out) == whole


def test_a_full_disk_leaves_the_old_files_and_no_partial_one(photos, out, monkeypatch):
    parse_folder(photos, out)
    before, kind = contents(out), type(epath.Path(out))

    def open_on_a_full_disk(path, mode):
        with open(path, mode) as file:  # noqa: PTH123
            file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(kind, "open", open_on_a_full_disk)
    with pytest.raises(RunError, match="a.png: No space left"):
        parse_folder(photos, out)
    assert contents(out) == before


def test_a_users_other_maps_are_not_renumbered(photos, out):
    out.mkdir()
    Image.new("L", (8, 8), 5).save(out / "mine.png")
    parse_folder(photos, out)
    assert (out / "a.png").exists()
    assert not (out / "label_names.txt").exists()


def test_earlier_output_among_the_photos_is_not_parsed(photos, out):
    parse_folder(photos, photos / "labels")
    parse_folder(photos, out)
    assert contents(out) == contents(photos / "labels")


def test_each_photo_gets_its_own_map(tmp_path, out):
    save_photos(tmp_path / "in", "1.jpg", "1.png", "1.jpg.webp")
    parse_folder(tmp_path / "in", out)
    widths = {path.name: Image.open(path).width for path in out.glob("*.png")}
    assert widths == {"1.jpg.png": 32, "1.png.png": 40, "1.jpg.webp.png": 48}
    assert len(list((out / folder.OVERLAYS).iterdir())) == 3
    assert np.unique(Image.open(out / "1.jpg.png")).tolist() == [0, 1, 5]
