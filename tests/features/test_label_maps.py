"""Each photo gets its own label map, read with the numbering that it was written in."""

import itertools
import shutil

import numpy as np
import pytest
from PIL import Image

from fashion_its import InputError
from fashion_its.features.photos.folder import parse_folder
from fashion_its.features.photos.label_maps import LabelMaps
from fashion_its.features.photos.labels import BODY, CLASS_NAMES
from fashion_its.features.photos.parser import parsing
from fashion_its.features.photos.parser.people import box_around
from tests.features.drawn import save_photos, unsign

pytestmark = pytest.mark.usefixtures("quick_parser")
SIZE = (32, 48)  # of the first photo


def classes(folder, photo, scheme="lip"):
    maps = LabelMaps(folder, scheme, [photo])
    return maps.read(maps.find(photo), SIZE)


def worn(*arguments):
    return [CLASS_NAMES[number] for number in np.unique(classes(*arguments)) if 0 < number < BODY]


def save_map(path, *values):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.uint8(values)[:, None]).resize(SIZE, Image.Resampling.NEAREST).save(path)


@pytest.mark.parametrize(
    ("place", "signed"),
    [("copied", True), *itertools.product(["out", "out/2017/anna"], [True, False])],
)
def test_parses_maps_are_read_as_it_wrote_them(tmp_path, place, signed):
    (photo,) = save_photos(tmp_path / "in", "2017/anna/1.jpg")
    parse_folder(tmp_path / "in", tmp_path / "out")
    if not signed:
        unsign(tmp_path / "out")
    shutil.copytree(tmp_path / "out/2017/anna", tmp_path / "copied")
    assert worn(tmp_path / place, photo) == ["upper", "pants"]


@pytest.mark.parametrize(
    ("scheme", "values", "expected"),
    [
        ("lip", (1, 5, 13, 18), ["upper", "shoes", "hat"]),
        ("lip", (0, 7, 9), ["coat", "pants"]),
        ("atr", (1, 5, 11), ["skirt", "hat"]),
    ],
)
def test_other_maps_follow_the_scheme(tmp_path, scheme, values, expected):
    (photo,) = save_photos(tmp_path / "in", "1.jpg")
    save_map(tmp_path / "maps/1.png", *values)
    assert worn(tmp_path / "maps", photo, scheme) == expected


@pytest.mark.parametrize("place", ["maps", "."])
def test_a_list_of_names_is_honoured_or_refused(tmp_path, place):
    (photo,) = save_photos(tmp_path / "in", "1.jpg")
    save_map(tmp_path / "maps/1.png", 0, 1, 2, 3)
    names = tmp_path / place / "label_names.txt"
    names.write_text("Background\r\nUpper-clothes\r\nFace\r\nskirt\r\n\r\n", "utf-8-sig")
    assert worn(tmp_path / "maps", photo) == ["upper", "skirt"]
    names.write_text("null\nblue jeans\nwatch\ndress\n")
    with pytest.raises(InputError, match="label_names.txt .*'blue jeans'.*garments.txt"):
        worn(tmp_path / "maps", photo)
    names.with_name("garments.txt").write_text("blue jeans pants\n")
    assert worn(tmp_path / "maps", photo) == ["dress", "pants"]
    names.write_text("background\nupper\n")
    with pytest.raises(InputError, match="1.png .*label_names.txt .*up to 1"):
        worn(tmp_path / "maps", photo)


def test_names_that_contradict_parses_maps_are_refused(tmp_path):
    (photo,) = save_photos(tmp_path / "in", "1.jpg")
    parse_folder(tmp_path / "in", tmp_path / "out")
    (tmp_path / "out/label_names.txt").write_text("background\n" + "hat\n" * 11)
    with pytest.raises(InputError, match="1.png was written by parse.*label_names.txt"):
        worn(tmp_path / "out", photo)


def test_the_crop_is_the_parsers_and_a_product_shot_stays_whole(tmp_path, monkeypatch):
    (photo,) = save_photos(tmp_path / "in", "1.jpg")
    chances = np.zeros((len(CLASS_NAMES), 8, 8), np.float32)
    chances[BODY], chances[1, 4:6, 3:5] = 0.5, 1  # The garment is a small part of the person.
    parse = parsing.Parse(True, (6, 5, 28, 43), chances)
    monkeypatch.setattr(parsing, "shipped_parser", lambda recipe=None: lambda pictures: [parse])
    parse_folder(tmp_path / "in", tmp_path / "out")
    assert box_around(classes(tmp_path / "out", photo) > 0, SIZE) == parse.box
    parse = parsing.Parse(False, (0, 0, *SIZE), chances)
    parse_folder(tmp_path / "in", tmp_path / "out")
    assert not classes(tmp_path / "out", photo).any()


def test_different_photos_never_share_a_map(tmp_path):
    one, other = save_photos(tmp_path / "in", "17/main.jpg", "18/main.jpg")
    save_map(tmp_path / "maps/main.png", 5, 13)
    with pytest.raises(InputError, match="main.png could be .*17/main.jpg or of .*18/main.jpg"):
        LabelMaps(tmp_path / "maps", "lip", [one, other])
    copy = str(shutil.copy(one, tmp_path / "main.jpg"))
    assert LabelMaps(tmp_path / "maps", "lip", [one, copy, "gone/main.jpg"]).find(copy)
    save_map(tmp_path / "maps/18/main.png", 9, 13)
    maps = LabelMaps(tmp_path / "maps", "lip", [one, other])
    assert [maps.find(photo).path.parent.name for photo in (one, other)] == ["maps", "18"]


def test_parses_map_knows_its_photo_from_a_namesake(tmp_path):
    one, other = save_photos(tmp_path / "in", "17/main.jpg", "18/main.jpg")
    parse_folder(tmp_path / "in/17", tmp_path / "out")
    for photos in ([one, other], [other]):
        maps = LabelMaps(tmp_path / "out", "lip", photos)
        assert [photo for photo in photos if maps.find(photo)] == photos[:-1]


def test_neither_an_overlay_nor_the_photo_itself_is_a_map(tmp_path):
    photos = save_photos(tmp_path / "in", "1.png", "overlays/1.png")
    parse_folder(tmp_path / "in", tmp_path / "out")
    maps = LabelMaps(tmp_path / "out", "lip", photos)
    assert [Image.open(maps.find(photo).path).size for photo in photos] == [SIZE, (40, 60)]
    (tmp_path / "out/1.png").unlink()
    for folder in ("in", "out", "out/overlays"):
        assert not LabelMaps(tmp_path / folder, "lip", photos[:1]).find(photos[0])
