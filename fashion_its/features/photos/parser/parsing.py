"""A glance at the whole picture finds the person; a closer look at the crop labels the garments."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8
from PIL import Image, ImageOps

from fashion_its.features.arrays import RECIPE
from fashion_its.features.backbones import dinov2
from fashion_its.features.backbones.network import Network
from fashion_its.features.photos.labels import BODY
from fashion_its.features.photos.parser import head as heads
from fashion_its.features.photos.parser import head_file
from fashion_its.features.photos.parser.people import Box, best_person, box_around
from fashion_its.features.photos.prefetch import in_threads
from fashion_its.runtime.precision import compute_dtype

DECODED_SIDE = 1280  # leaves a third of a collage enough pixels for the close look
GLANCE, CLOSE_LOOK = 192, 448  # budgets of patches
SMALL_PHOTO = 256 * 256  # pixels: the glance has already seen nearly all that such a photo holds
CPU_BATCH_PATCHES = 1024


class Parse(NamedTuple):
    """The best person's box, or the whole picture if there is none, and the classes in it."""

    has_person: bool
    box: Box
    chances: Float[np.ndarray, "classes rows columns"]

    def labels(self, size: tuple[int, int]) -> UInt8[np.ndarray, "height width"]:
        """The box's garment labels, drawn at `size`."""
        present = np.unique(self.chances.argmax(0)).astype(np.uint8)
        smooth = [
            np.asarray(Image.fromarray(self.chances[index]).resize(size, Image.Resampling.BILINEAR))
            for index in present
        ]
        return np.where(present < BODY, present, 0)[np.argmax(smooth, axis=0)]

    def label_map(self, size: tuple[int, int]) -> UInt8[np.ndarray, "height width"]:
        """The labels of the whole picture, whose size is `size`."""
        left, top, right, bottom = self.box
        labels = np.zeros(size[::-1], np.uint8)
        labels[top:bottom, left:right] = self.labels((right - left, bottom - top))
        return labels


class Parser:
    def __init__(self, head: Path, mirrors: bool = True) -> None:
        """If it `mirrors`, the closer look is the mean of the crop's and its mirror image's."""
        dtype, self._mirrors = compute_dtype(), mirrors
        self._network = Network(
            functools.partial(_chances, dtype=dtype),
            (dinov2.load(), heads.load_head(head)),
            cpu_batch_size,
        )

    def __call__(self, pictures: Sequence[Image.Image]) -> list[Parse]:
        parses = in_threads(_locate, pictures, self._look(pictures, GLANCE))
        large = [
            index
            for index, picture in enumerate(pictures)
            if parses[index].has_person and picture.width * picture.height > SMALL_PHOTO
        ]
        crops = [pictures[index].crop(parses[index].box) for index in large]
        looks = self._look(crops, CLOSE_LOOK)
        if self._mirrors:
            mirrored = self._look(list(map(ImageOps.mirror, crops)), CLOSE_LOOK)
            looks = [(x + y[..., ::-1]) / 2 for x, y in zip(looks, mirrored, strict=True)]
        for index, chances in zip(large, looks, strict=True):
            parses[index] = parses[index]._replace(chances=chances)
        return parses

    def warm_up(self) -> None:
        for budget in (GLANCE, CLOSE_LOOK):
            self._network.warm_up(dinov2.to_patches(Image.new("RGB", (64, 64)), budget))

    def _look(self, pictures: Sequence[Image.Image], budget: int) -> list[np.ndarray]:
        patches = in_threads(functools.partial(dinov2.to_patches, budget=budget), pictures)
        return [
            heads.cells_to_map(cells, *np.asarray(photo.grid))
            for photo, cells in zip(patches, self._network(patches), strict=True)
        ]


@functools.cache
def shipped_parser(recipe: int = RECIPE) -> Parser:
    return Parser(head_file(recipe), mirrors=recipe > 1)


def cpu_batch_size(patches: dinov2.Patches) -> int:
    return CPU_BATCH_PATCHES // len(patches.pixels)


def _chances(
    weights: tuple[dinov2.Weights, heads.Head], patches: dinov2.Patches, dtype: jnp.dtype
) -> Float[Array, "batch patches classes cells"]:
    backbone, head = weights
    states = heads.backbone_states(backbone, patches, dtype)
    return jax.nn.softmax(heads.class_logits(head, states, jnp.asarray(patches.grid), dtype), 2)


def _locate(picture: Image.Image, chances: Float[np.ndarray, "classes rows columns"]) -> Parse:
    # Doubt between two garments must not hand a cell to the background.
    classes = np.where(chances[0] > 0.5, 0, 1 + chances[1:].argmax(0)).astype(np.uint8)
    person = best_person(classes)
    left, top, right, bottom = box = box_around(person, picture.size)
    across, down = np.array(classes.shape[::-1]) / picture.size
    window = (left * across, top * down, right * across, bottom * down)
    size = (max(1, round((right - left) * across)), max(1, round((bottom - top) * down)))
    window = tuple(np.minimum(window, classes.shape[::-1] * 2))
    inside = [Image.fromarray(c).resize(size, Image.Resampling.BILINEAR, window) for c in chances]
    return Parse(bool(person.any()), box, np.array(inside))
