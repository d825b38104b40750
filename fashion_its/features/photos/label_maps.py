"""Users' own label maps, which take the parser's place."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from fashion_its.errors import InputError
from fashion_its.features.photos.decoding import UnreadablePhoto, open_image
from fashion_its.features.photos.labels import CLASS_NAMES, LABEL_NAMES

# Each scheme's labels, in its own order, under our names.
SCHEMES = {
    "lip": (
        *("background", "hat", "body", "glove", "accessory", "upper", "dress", "coat", "socks"),
        *("pants", "jumpsuit", "scarf", "skirt", *["body"] * 5, "shoes", "shoes"),
    ),
    "atr": (
        *("background", "hat", "body", "accessory", "upper", "skirt", "pants", "dress"),
        *("accessory", "shoes", "shoes", *["body"] * 5, "accessory", "scarf"),
    ),
    "garments": LABEL_NAMES,
}
SHAPE_TOLERANCE = 0.03


@dataclass(frozen=True)
class LabelMaps:
    folder: Path
    scheme: str

    def __post_init__(self) -> None:
        if self.scheme not in SCHEMES:
            raise InputError(f"The label scheme is {self.scheme!r}; use {', '.join(SCHEMES)}.")
        if not self.folder.is_dir():
            raise InputError(f"The label maps' folder {self.folder} does not exist.")

    def find(self, photo: str) -> Path | None:
        """For `x/anna/1.jpg`: `x/anna/1.png` in the folder, else `anna/1.png`, else `1.png`."""
        path = Path(photo).absolute()
        for start in range(1, len(path.parts)):
            for name in (f"{path.name}.png", f"{path.stem}.png"):
                if (found := self.folder.joinpath(*path.parts[start:-1], name)).is_file():
                    return found
        return None

    def read(self, path: Path, size: tuple[int, int]) -> UInt8[np.ndarray, "height width"]:
        """The map's classes, redrawn at its upright photo's `size`."""
        try:
            with open_image(path) as (image, _):
                labels = np.asarray(image.resize(size, Image.Resampling.NEAREST))
        except UnreadablePhoto as error:  # A fault of the setting, not of one post.
            raise InputError(str(error)) from error
        names = SCHEMES[self.scheme]
        if labels.ndim != 2 or labels.max() >= len(names):
            raise InputError(
                f"{path} is not a {self.scheme} label map, which has one channel with values up "
                f"to {len(names) - 1}. Check the label scheme."
            )
        if abs(image.width / image.height * size[1] / size[0] - 1) > SHAPE_TOLERANCE:
            raise InputError(
                f"{path} is {image.width} x {image.height}, which is not the shape of its upright "
                "photo. Label the whole photo."
            )
        return np.array([CLASS_NAMES.index(name) for name in names], np.uint8)[labels.astype(int)]
