import numpy as np
import polars as pl
import pytest
from PIL import Image, ImageDraw
from scipy import signal

from fashion_its import InputError
from fashion_its.features.arrays import RECIPE, FeatureSettings
from fashion_its.features.backbones import vgg
from fashion_its.features.backbones.pixels import normalise
from fashion_its.features.backbones.transformer import Affine
from fashion_its.features.photos import decoding, extraction, garments
from fashion_its.features.photos import whole as whole_photos
from fashion_its.features.photos.decoding import load_photo
from fashion_its.features.photos.extraction import photo_features
from fashion_its.features.photos.labels import BODY, CLASS_NAMES, GARMENTS, LABEL_NAMES
from fashion_its.features.photos.parser import head_file, scenes
from fashion_its.features.photos.parser.labelled import Labelled
from fashion_its.features.photos.parser.people import best_person
from fashion_its.features.photos.regions import Canvas, region_means
from tests.features.drawn import ON_SHIRT, ON_TROUSERS, ON_WALL, person, unsign
from tests.program import run


def picture(seed=0, size=(120, 180)):
    blocks = np.random.default_rng(seed).choice([0, 102, 204, 255], (6, 4, 3)).astype(np.uint8)
    return Image.fromarray(blocks).resize(size, Image.Resampling.NEAREST)


def sideways(image, path):
    exif = Image.Exif()
    exif[0x0112] = 6
    image.rotate(90, expand=True).save(path, "PNG", exif=exif)


def transparent(image, path):
    pixels = np.array(image.convert("RGBA"))
    pixels[(pixels == 255).all(axis=2)] = 0
    Image.fromarray(pixels).save(path, "PNG")


SAVERS = {
    "exif": sideways,
    "alpha": transparent,
    "cmyk": lambda image, path: image.convert("CMYK").save(path, "JPEG", quality=98),
    "palette": lambda image, path: image.quantize().save(path, "GIF"),
    "webp": lambda image, path: image.save(path, "WEBP", lossless=True),
    "large": lambda image, path: image.resize((4800, 7200), 0).save(path, "JPEG", subsampling=0),
}


@pytest.mark.parametrize("form", SAVERS)
def test_any_saved_form_gives_the_plain_picture(tmp_path, form):
    SAVERS[form](picture(), tmp_path / "photo.jpg")
    decoded = np.asarray(load_photo(tmp_path / "photo.jpg", 180), float)
    assert np.abs(decoded - np.asarray(picture())).mean() < 2


def test_sixteen_bits_are_scaled_not_clipped(tmp_path):
    grey = np.asarray(picture().convert("L"))
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    np.testing.assert_array_equal(np.asarray(load_photo(tmp_path / "deep.png", 180))[..., 0], grey)


def test_a_photo_past_the_limit_is_refused(tmp_path, monkeypatch):
    picture().save(tmp_path / "a.png")
    monkeypatch.setattr(decoding, "MAX_PIXELS", 1000)
    with pytest.raises(InputError, match="a.png: larger than"):
        load_photo(tmp_path / "a.png", 100)


def random_vgg():
    rng = np.random.default_rng(0)
    return [
        Affine(*(np.float32(rng.normal(0, 0.1, shape)) for shape in ((3, 3, i, o), o)))
        for i, o in [(3, 64), (64, 64), (64, 128), (128, 128)]
    ]


def test_region_features_equal_a_direct_computation():
    rng, weights = np.random.default_rng(0), random_vgg()
    pixels, labels = rng.integers(256, size=(8, 6, 3), dtype="u1"), rng.choice([0, 1, 5], (8, 6))

    def convolve(x, layer):
        padded = np.pad(x, ((1, 1), (1, 1), (0, 0)))
        maps = [signal.correlate(padded, k, "valid") for k in np.moveaxis(layer.weight, 3, 0)]
        return np.maximum(np.concatenate(maps, axis=2) + layer.bias, 0)

    first = convolve(convolve(normalise(pixels), weights[0]), weights[1])
    pooled = first.reshape(4, 2, 3, 2, 64).max(axis=(1, 3))
    second = convolve(convolve(pooled, weights[2]), weights[3]).repeat(2, 0).repeat(2, 1)
    expected = np.zeros((12, 192))
    for label in (0, 1, 5):
        expected[label] = np.concatenate([first, second], axis=2)[labels == label].mean(axis=0)
    found = region_means(weights, Canvas(np.uint8(pixels[None]), np.uint8(labels[None])))
    np.testing.assert_allclose(found[0], expected, rtol=1e-3, atol=1e-3)


def test_the_best_person_is_the_one_seen_down_to_the_shoes():
    classes = np.zeros((60, 60), np.uint8)
    classes[5:12, 5:15], classes[12:50, 5:15] = BODY, CLASS_NAMES.index("dress")
    classes[51:54, 6:14] = CLASS_NAMES.index("shoes")
    classes[5:25, 30:55], classes[25:45, 30:55] = BODY, CLASS_NAMES.index("upper")
    np.testing.assert_array_equal(best_person(classes), (classes > 0) & (np.arange(60) < 20))
    assert not best_person(np.where(classes == BODY, 0, classes)).any()


@pytest.mark.slow
def test_extraction_resumes_notices_changes_and_lists_what_it_cannot_read(
    tmp_path, monkeypatch, dinov2
):
    paths = [str(tmp_path / f"{number}.png") for number in range(5)]
    for number, path in enumerate(paths[:4]):
        picture(number).save(path)
    (tmp_path / "4.png").write_text("no photo")
    described, describe = [], whole_photos.describe

    def dying(photos, settings):
        if len(described) == 1:
            described.append(0)
            raise KeyboardInterrupt
        described.append(len(photos))
        return describe(photos, settings)

    monkeypatch.setattr(extraction, "CHUNK_PHOTOS", 2)
    monkeypatch.setattr(whole_photos, "describe", dying)
    with pytest.raises(KeyboardInterrupt):
        photo_features(paths, FeatureSettings("whole"))
    found = photo_features(paths, FeatureSettings("whole"))
    assert described == [2, 0, 2]
    assert found.readable.tolist() == [True] * 4 + [False]
    assert list(found.problems) == paths[4:]
    sideways(picture(0), paths[1])
    changed = photo_features(paths, FeatureSettings("whole")).values[:]
    np.testing.assert_allclose(changed[1], changed[0], atol=1e-3)
    assert np.abs(found.values[:][1] - changed[1]).max() > 0.1


@pytest.fixture(scope="module")
def untrained_vgg():
    garments._network.cache_clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vgg, "load", random_vgg)
        yield
    garments._network.cache_clear()


@pytest.mark.slow
def test_garments_from_label_maps_greyscale_outfits_and_products(tmp_path, untrained_vgg, dinov2):
    product = Image.new("RGB", (160, 160), "white")
    ImageDraw.Draw(product).ellipse((50, 50, 110, 110), "black")
    (tmp_path / "maps").mkdir()
    for name, image in {"a": picture(), "grey": picture().convert("L"), "bag": product}.items():
        image.save(tmp_path / f"{name}.png")
    lip = np.zeros((180, 120), np.uint8)
    lip[20:30, 50:70], lip[30:90, 30:90], lip[90:160, 30:90] = 13, 5, 9
    for name in ("a", "grey"):
        Image.fromarray(lip).save(tmp_path / "maps" / f"{name}.png")
    paths = [str(tmp_path / f"{name}.png") for name in ("a", "grey", "bag")]
    found = photo_features(paths, FeatureSettings("garments", str(tmp_path / "maps")))
    regions = found.values[:].reshape(3, 11, 192)
    assert np.array(GARMENTS)[regions[0].any(axis=1)].tolist() == ["upper", "pants"]
    assert found.greyscale.tolist() == [False, True, False]
    assert regions[2].any()
    assert (regions[2] == regions[2, 0]).all()

    table = pl.DataFrame({"owner": list("xyz"), "image": [*paths[:2], "gone.jpg"], "title": "hi"})
    table.write_csv(tmp_path / "posts.csv")
    options = {"config.features.label_maps": tmp_path / "maps", "config.model.titles": False}
    options |= {"config": "paper", "config.model.hashtags": False}
    summary = run("prepare", options, data=tmp_path / "posts.csv", out=tmp_path / "out")
    for line in ("upper 2 (50%)", "left out of training only: 1", "row 4", "gone.jpg"):
        assert line in summary


@pytest.mark.slow
def test_parse_labels_a_person_and_its_maps_give_the_parsers_features(
    tmp_path, untrained_vgg, dinov2
):
    (tmp_path / "in").mkdir()
    photo, out = tmp_path / "in" / "one.png", tmp_path / "out"
    sideways(person(), photo)
    run("parse", photos=photo.parent, out=out)
    labels, names = np.asarray(Image.open(out / "one.png")), (out / "label_names.txt").read_text()
    assert labels.shape == (260, 200)
    assert names.split() == list(LABEL_NAMES)
    points = (ON_SHIRT, ON_TROUSERS, ON_WALL)
    top, *others = (LABEL_NAMES[labels[point]] for point in points)
    assert top in ("upper", "coat")  # The drawing does not tell which.
    assert others == ["pants", "background"]
    overlay = np.asarray(Image.open(out / "overlays" / "one.jpg"), int)
    assert overlay[ON_TROUSERS].argmax() == 1  # The blue jeans are tinted green.
    assert np.abs(overlay[ON_WALL] - np.asarray(person())[ON_WALL]).max() < 20
    assert head_file().stat().st_size < 5e6

    def shirt_and_trousers(**maps):
        settings = FeatureSettings("garments", recipe=RECIPE, **maps)
        return (
            photo_features([str(photo)], settings)
            .values[:]
            .reshape(11, -1)[[GARMENTS.index(top), 4]]
        )

    own = shirt_and_trousers()
    assert np.linalg.norm(shirt_and_trousers(label_maps=str(out)) - own) < 0.03 * np.linalg.norm(
        own
    )
    unsign(out)
    before = shirt_and_trousers(label_maps=str(out))
    assert np.linalg.norm(before - own) < 0.05 * np.linalg.norm(own)
    swapped = names.replace(top, "*").replace("pants", top).replace("*", "pants")
    (out / "label_names.txt").write_text(swapped)  # The cached features no longer hold.
    np.testing.assert_allclose(shirt_and_trousers(label_maps=str(out)), before[::-1], atol=1e-3)


def test_a_map_has_its_photos_full_size(tmp_path, quick_parser):
    (tmp_path / "in").mkdir()
    picture(size=(100, 1500)).save(tmp_path / "in" / "tall.jpg")
    run("parse", photos=tmp_path / "in", out=tmp_path / "out")
    assert Image.open(tmp_path / "out" / "tall.png").size == (100, 1500)


def test_the_parsers_training_pictures_can_be_made():
    classes = np.zeros((260, 200), np.uint8)
    classes[20:240, 30:90] = 1
    photo, rng = Labelled(person(), Image.fromarray(classes)), np.random.default_rng(0)
    for _ in range(20):
        for scene in (scenes.person_crop(photo, rng), scenes.whole_picture(photo, [photo], rng)):
            assert scene.picture.size == scene.classes.size > (0, 0)
