"""Runs the frozen backbone once over the training pictures, so that training the head is cheap."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from PIL import Image
from tqdm import tqdm

from fashion_its.features.backbones import dinov2
from fashion_its.features.backbones.network import Network
from fashion_its.features.photos.parser import scenes
from fashion_its.features.photos.parser.dyeing import dyed
from fashion_its.features.photos.parser.head import CELLS, backbone_states
from fashion_its.features.photos.parser.labelled import Labelled, classes_present
from fashion_its.features.photos.parser.parsing import CLOSE_LOOK, GLANCE, cpu_batch_size
from fashion_its.runtime.precision import compute_dtype

PADDING = 255
VIEWS, MOST_VIEWS = 2, 8  # of each photo; those with rare garments get more


class Example(NamedTuple):
    states: Any  # bfloat16 [patches, channels]
    grid: Any
    classes: np.ndarray  # [patches, cells], or PADDING


def training_examples(photos: list[Labelled], seed: int) -> tuple[list[Example], list[Example]]:
    """Examples for the close look, and for the glance."""
    rng = np.random.default_rng(seed)
    worn = classes_present(photos)
    rarest = np.where(worn, worn.mean(0), 1).min(1)
    views = np.clip(np.sqrt(1.2 / rarest).round(), VIEWS, MOST_VIEWS).astype(int)
    crops = (
        scenes.vary(scenes.person_crop(shown, rng), view % 2 == 1, rng)
        for photo, count in zip(photos, views, strict=True)
        for view, shown in enumerate([photo] * count + [dyed(photo, rng)])
    )
    wholes = (
        scenes.vary(scenes.whole_picture(photo, photos, rng), view % 2 == 1, rng)
        for photo in photos
        for view in range(VIEWS)
    )
    return encode(crops, CLOSE_LOOK), encode(wholes, GLANCE)


def encode(pictures: Iterator[Labelled], budget: int) -> list[Example]:
    dtype = compute_dtype()
    network = Network(
        lambda weights, patches: backbone_states(weights, patches, dtype).astype(jnp.bfloat16),
        dinov2.load(),
        cpu_batch_size,
    )
    examples = []
    counted = iter(tqdm(pictures, desc="Backbone", unit="picture", delay=2))
    while block := list(itertools.islice(counted, 40)):
        patches = [dinov2.to_patches(scene.picture, budget) for scene in block]
        for scene, photo, states in zip(block, patches, network(patches), strict=True):
            grid = np.asarray(photo.grid)
            examples.append(Example(states, grid, _cells(scene.classes, *grid, budget=budget)))
    return examples


def _cells(classes: Image.Image, rows: int, columns: int, *, budget: int) -> np.ndarray:
    small = np.asarray(classes.resize((columns * CELLS, rows * CELLS), Image.Resampling.NEAREST))
    cells = small.reshape(rows, CELLS, columns, CELLS).swapaxes(1, 2).reshape(rows * columns, -1)
    return np.pad(cells, ((0, budget - len(cells)), (0, 0)), constant_values=PADDING)
