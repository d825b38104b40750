"""Photos to features. Importing this package imports no network."""

from fashion_its.features.photos.decoding import load_photo
from fashion_its.features.photos.extraction import (
    PhotoFeatures,
    photo_features,
    photo_version,
    photo_width,
)
from fashion_its.features.photos.folder import parse_folder
from fashion_its.features.photos.label_maps import numbering_files
from fashion_its.features.photos.labels import GARMENTS

__all__ = [
    "GARMENTS",
    "PhotoFeatures",
    "load_photo",
    "numbering_files",
    "parse_folder",
    "photo_features",
    "photo_version",
    "photo_width",
]
