"""`features.image=garments`: crop the best person, label the garments, describe each region."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from fashion_its.features.arrays import FeatureSettings
from fashion_its.features.backbones import vgg
from fashion_its.features.backbones.network import Network
from fashion_its.features.photos.decoding import read_photo
from fashion_its.features.photos.description import Description
from fashion_its.features.photos.label_maps import LabelMaps
from fashion_its.features.photos.labels import BODY, GARMENTS, LABEL_NAMES
from fashion_its.features.photos.parser.parsing import DECODED_SIDE, Parse, shipped_parser
from fashion_its.features.photos.parser.people import box_around
from fashion_its.features.photos.prefetch import in_threads
from fashion_its.features.photos.regions import CANVASES, Canvas, canvas_size, region_means

SMALLEST_REGION = 0.002  # of the crop: less is a speck of the parser's doubt
GREY_CHROMA = 8  # of 255, allowing for JPEG noise
GREY_SHARE = 0.995
CPU_BATCH = 1


class Outfit(NamedTuple):
    picture: Image.Image
    given: Canvas | None  # from the user's label map


def width(settings: FeatureSettings) -> int:
    return len(GARMENTS) * (64 + 128)


def load(path: str, settings: FeatureSettings, maps: LabelMaps | None = None) -> tuple[int, Outfit]:
    picture, _, digest = read_photo(path, DECODED_SIDE)
    if maps is None or (found := maps.find(path)) is None:
        return digest, Outfit(picture, None)
    classes = maps.read(found, picture.size)
    box = box_around(classes > 0, picture.size)
    crop, labels = picture.crop(box), Image.fromarray(classes * (classes < BODY)).crop(box)
    size = canvas_size(crop.size)
    return digest, Outfit(picture, _canvas(crop, labels.resize(size, Image.Resampling.NEAREST)))


def describe(outfits: Sequence[Outfit], settings: FeatureSettings) -> list[Description]:
    unlabelled = [outfit.picture for outfit in outfits if outfit.given is None]
    parses = shipped_parser(settings.recipe)(unlabelled) if unlabelled else []
    parsed = iter(in_threads(parsed_canvas, unlabelled, parses))
    canvases = [outfit.given or next(parsed) for outfit in outfits]
    return in_threads(_description, canvases, _network()(canvases))


def warm_up(settings: FeatureSettings) -> None:
    shipped_parser(settings.recipe).warm_up()
    for size in CANVASES:
        _network().warm_up(_canvas(Image.new("RGB", size), Image.new("L", size)))


def parsed_canvas(picture: Image.Image, parse: Parse) -> Canvas:
    crop = picture.crop(parse.box)
    size = canvas_size(crop.size)
    labels = Image.fromarray(parse.labels(size)) if parse.has_person else Image.new("L", size)
    return _canvas(crop, labels)


def _canvas(crop: Image.Image, labels: Image.Image) -> Canvas:
    values = np.asarray(labels)
    large = np.bincount(values.ravel()) >= SMALLEST_REGION * values.size
    pixels = np.asarray(crop.resize(labels.size, Image.Resampling.BICUBIC))
    return Canvas(pixels, values * large[values])


def _description(canvas: Canvas, means: np.ndarray) -> Description:
    worn = np.bincount(np.ravel(canvas.labels), minlength=len(LABEL_NAMES))[1:] > 0
    if not worn.any():  # All is background, so the whole picture stands for every region.
        return Description(np.tile(means[0], len(worn)), False, worn)
    red, green, blue = np.moveaxis(np.asarray(canvas.pixels, np.int16), -1, 0)
    grey = np.maximum(abs(red - green), abs(green - blue)) <= GREY_CHROMA
    return Description(means[1:].ravel(), bool(grey.mean() >= GREY_SHARE), worn)


@functools.cache
def _network() -> Network:
    return Network(region_means, vgg.load(), lambda _: CPU_BATCH)
