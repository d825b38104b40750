"""The garments, and the numbering of label maps."""

GARMENTS = (
    "upper",
    "coat",
    "dress",
    "jumpsuit",
    "pants",
    "skirt",
    "shoes",
    "hat",
    "socks",
    "glove",
    "scarf",
)
LABEL_NAMES = ("background", *GARMENTS)
