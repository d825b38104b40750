"""Chooses one person in a map of classes, and gives the box to crop."""

import numpy as np
from jaxtyping import Bool, UInt8
from scipy import ndimage

from fashion_its.features.photos.labels import ACCESSORY, BODY, LABEL_NAMES

Box = tuple[int, int, int, int]  # left, top, right, bottom, as in Pillow

SHOES = LABEL_NAMES.index("shoes")
SMALLEST_PERSON = 0.004  # of the picture
LEAST_BODY = 0.02  # of a person: clothes with no skin or hair are a product
FRAGMENT = 0.2  # of the largest region: anything smaller is a loose shoe or hat, not a person
REACH = 0.1  # of a person's height: how far away such a fragment may lie
MARGIN = 0.04  # of a person's height, on every side


def best_person(classes: UInt8[np.ndarray, "height width"]) -> Bool[np.ndarray, "height width"]:
    """The largest person, preferring one seen down to the shoes. All False if there is none."""
    # Bags join their person last, because they bridge the gap between two people.
    solid = (classes > 0) & (classes != ACCESSORY)
    # In a stack of photos, one person's shoes can touch the next one's head.
    under_shoes = ndimage.binary_dilation(classes == SHOES, np.ones((1, 5)))[:-1]
    solid[1:] &= ~under_shoes | (classes[1:] == SHOES)
    regions, count = ndimage.label(solid, np.ones((3, 3)))
    best, best_score = np.zeros(classes.shape, bool), 0.0
    if not count:
        return best
    areas = np.bincount(regions.ravel()) * (np.arange(count + 1) > 0)
    large = areas >= FRAGMENT * areas.max()
    distance, nearest = ndimage.distance_transform_edt(~large[regions], return_indices=True)
    owner = regions[tuple(nearest)]
    for region in np.flatnonzero(large):
        height = np.any(regions == region, axis=1).sum()
        near = np.unique(regions[(owner == region) & (distance <= REACH * height)])
        person = np.isin(regions, near[near > 0]) & (owner == region)
        shares = np.bincount(classes[person], minlength=BODY + 1) / person.sum()
        dressed = LEAST_BODY <= shares[BODY] <= 1 - 10 * LEAST_BODY
        score = np.sqrt(person.sum()) * (2 if shares[SHOES] > 0.005 else 1)
        if dressed and person.mean() >= SMALLEST_PERSON and score > best_score:
            carried = (classes > 0) & (owner == region)
            best, best_score = ndimage.binary_propagation(person, mask=carried), score
    return best


def box_around(mask: Bool[np.ndarray, "height width"], size: tuple[int, int]) -> Box:
    """The mask's bounds and a margin, in a picture of `size`. The whole picture if it is empty."""
    width, height = size
    if not mask.any():
        return 0, 0, width, height
    rows, columns = ndimage.find_objects(mask.astype(np.uint8))[0]
    top, bottom = np.array([rows.start, rows.stop]) * height / mask.shape[0]
    left, right = np.array([columns.start, columns.stop]) * width / mask.shape[1]
    margin = MARGIN * (bottom - top)
    return (
        max(0, int(left - margin)),
        max(0, int(top - margin)),
        min(width, int(np.ceil(right + margin))),
        min(height, int(np.ceil(bottom + margin))),
    )
