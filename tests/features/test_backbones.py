"""The networks against their reference implementations.

The references were computed on these inputs in float32 on a CPU, with torch 2.13.0 and transformers
5.27.1, from the revisions in storage/hub.py. Pixels were scaled with ImageNet's mean and deviation.

- DINOv2: `AutoModel`'s `last_hidden_state`, as the class token and then the mean of the patches.
- MiniLM: `AutoTokenizer` and `AutoModel`'s `last_hidden_state`, averaged and made a unit vector.
- SigLIP: with torch 2.16, the `pooler_output` of each tower, as a unit vector. Its pixels run from
  -1 to 1, and its text is padded to 64 tokens.
- VGG16: the checkpoint in a `torch.nn.Sequential` of `features[:9]`. The outputs of `features[:4]`
  and `features[:9]` were averaged over the picture.
"""

import jax
import numpy as np
import pytest
from PIL import Image

from fashion_its import InputError
from fashion_its.features import sentences
from fashion_its.features.backbones import dinov2 as dino
from fashion_its.features.backbones import vgg
from fashion_its.features.photos import whole
from fashion_its.runtime import precision

# fmt: off
DINOV2 = [  # every 32nd value
    -2.0018, -2.0732, -2.9491, -0.969, 0.3542, 0.1028, 0.1631, -0.3415, 1.2171, -7.9188, 4.1875,
    0.9135, -1.3692, -1.0362, -4.0808, -0.5099, 0.5974, 0.361, 1.8252, 0.5319, 0.4781, -3.0779,
    4.3021, 1.5977,
]
MINILM = {  # every 32nd value
    "Red wool coat, with a café au lait scarf #OOTD": [
        -0.04239, 0.06165, 0.0386, 0.04291, 0.01536, 0.01621, -0.01758, 0.11552, -0.03851, 0.06154,
        0.03108, -0.03904,
    ],
    "black boots": [
        -0.11819, -0.01306, 0.03118, 0.03634, 0.04225, 0.03873, 0.04067, 0.07575, -0.02148,
        -0.01428, 0.00064, 0.00742,
    ],
}
SIGLIP_PHOTO = [  # every 128th value
    -0.01223, 0.10108, 0.00544, 0.00071, 0.02558, -0.03118,
]
SIGLIP_TEXTS = [  # of those above
    [0.0227, 0.06416, 0.01273, 0.03909, 0.01331, -0.02221],
    [0.00638, -0.00322, -0.00515, 0.00142, -0.00063, -0.01947],
]
VGG16 = [  # every 8th channel of the two blocks
    1.4872, 0.322, 1.3328, 3.8703, 0.5989, 2.792, 2.5812, 2.6988,
    2.1551, 3.4994, 1.0051, 3.6417, 2.5479, 0.3211, 0.5734, 1.6423, 0.6415, 0.6792, 7.9434, 2.5231,
    0.8015, 2.3033, 6.3593, 0.8027,
]
# fmt: on


def pixels(height, width):
    y, x = np.mgrid[:height, :width]
    checks = (x // 9 + y // 17) % 2 * 1.6 - 0.8
    waves = [np.sin(x / 5 + y / 11), np.cos(y / 7) * np.sin(x / 13), checks]
    return np.uint8(127.5 + 127 * np.stack(waves, axis=2))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.25)])
def test_dinov2(dinov2, dtype, tolerance):
    patches = dino.to_patches(Image.fromarray(pixels(14 * 14, 10 * 14)), 144)
    assert patches.grid.tolist() == [14, 10]  # So nothing is resized, and four patches are padding.
    batch = jax.tree.map(lambda x: x[None], patches)
    found = jax.jit(dino.summary, static_argnums=2)(dino.load(), batch, dtype)
    np.testing.assert_allclose(found[0, ::32], DINOV2, atol=tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 3e-5), ("bfloat16", 3e-3)])
def test_minilm(minilm, monkeypatch, dtype, tolerance):
    monkeypatch.setattr(precision, "compute_dtype", lambda: dtype)
    monkeypatch.setattr(sentences, "CPU_BATCH_TOKENS", 64)
    monkeypatch.setattr(sentences, "_network", sentences._network.__wrapped__)  # not the cached one
    found = sentences.sentence_vectors(list(MINILM), minilm)  # Both are packed into one row.
    np.testing.assert_allclose(found[:, ::32], list(MINILM.values()), atol=tolerance)


@pytest.mark.slow
def test_siglip(siglip):
    patches = whole.to_patches(Image.fromarray(pixels(224, 224)), siglip)
    (photo,) = whole.network(siglip)([patches])
    np.testing.assert_allclose(photo[::128] / np.linalg.norm(photo), SIGLIP_PHOTO, atol=2e-3)
    texts = sentences.sentence_vectors(list(MINILM), siglip)
    np.testing.assert_allclose(texts[:, ::128], SIGLIP_TEXTS, atol=2e-3)


def test_vgg16():
    try:
        weights = vgg.load()
    except InputError as error:
        pytest.skip(str(error))
    blocks = jax.jit(vgg.responses)(weights, pixels(24, 16)[None])
    found = np.concatenate([np.mean(np.asarray(block), axis=(0, 1, 2)) for block in blocks])
    np.testing.assert_allclose(found[::8], VGG16, atol=1e-3)
