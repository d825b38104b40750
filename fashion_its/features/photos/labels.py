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

# The parser also marks the rest of a person, in order to find people. Label maps omit these.
BODY = len(LABEL_NAMES)  # skin and hair
ACCESSORY = BODY + 1
CLASS_NAMES = (*LABEL_NAMES, "body", "accessory")
