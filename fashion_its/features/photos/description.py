"""What each kind of feature says of one photo."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float


class Description(NamedTuple):
    values: Float[np.ndarray, " width"]
    greyscale: bool
    garments: Bool[np.ndarray, " 11"]
