"""Photo and text features beside the same networks in PyTorch, checked to give the same values.

Needs `pip install --no-deps transformers`, whose pin of `tokenizers` is older than ours.
"""

import functools
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from benchmarks.peers.layers import DEVICE, FASTEST, autocast, tensor
from benchmarks.timing import Row, compared, race
from fashion_its.datasets.synthetic import synthetic_posts
from fashion_its.features import sentences
from fashion_its.features.arrays import FeatureSettings
from fashion_its.features.backbones import siglip, vgg
from fashion_its.features.backbones.pixels import normalise
from fashion_its.features.photos import garments
from fashion_its.features.photos.decoding import load_photo
from fashion_its.features.photos.extraction import photo_features
from fashion_its.features.photos.regions import Canvas
from fashion_its.features.word_pieces import word_pieces
from fashion_its.storage import hub

PHOTOS, TEXTS = 96, 600


def pretrained(name: str) -> Any:
    sys.modules["transformers.dependency_versions_check"] = mock.Mock()
    from transformers import AutoModel

    return (
        AutoModel.from_pretrained(name, revision=hub.REVISIONS[name], use_kernels=False)
        .eval()
        .to(DEVICE)
    )


def checked_race(path: str, ours: Any, peer: Any) -> list[Row]:
    one, other = (np.reshape(values, (len(values), -1)) for values in (ours(), peer()))
    cosines = (one * other).sum(1) / np.linalg.norm(one, axis=1) / np.linalg.norm(other, axis=1)
    assert cosines.min() > 0.995, cosines.min()
    rows = compared(path, race({"ours": ours, "PyTorch": peer}, rounds=2))
    return [row | {"least cosine": float(cosines.min())} for row in rows]


def whole_photos(name: str = hub.DINOV2) -> Iterator[Row]:
    model, rng, is_siglip = pretrained(name), np.random.default_rng(0), name == hub.SIGLIP
    settings = FeatureSettings("whole", photo_model=name)
    count, side = (PHOTOS // 4, 224) if is_siglip else (PHOTOS, 168)
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/{number}.jpg" for number in range(count)]
        for path in paths:
            Image.fromarray(rng.integers(256, size=(9, 9, 3), dtype="u1")).resize((480, 480)).save(
                path
            )

        def ours() -> np.ndarray:
            empty = Path(tempfile.mkdtemp(dir=folder))
            return photo_features(paths, settings, shared=empty).values[:]

        def decode(path: str) -> np.ndarray:
            return np.asarray(load_photo(path, 512).resize((side, side), Image.Resampling.BICUBIC))

        @torch.inference_mode()
        def peer() -> np.ndarray:
            with ThreadPoolExecutor() as pool, autocast(True):
                pixels = np.stack(list(pool.map(decode, paths)))
                pixels = tensor(pixels / 127.5 - 1 if is_siglip else normalise(pixels))
                batches = pixels.permute(0, 3, 1, 2).split(12)
                if is_siglip:
                    found = [model.vision_model(batch).pooler_output for batch in batches]
                    return torch.cat(found).float().cpu().numpy()
                x = torch.cat([model(batch).last_hidden_state for batch in batches])
            return torch.cat([x[:, 0], x[:, 1:].mean(1)], dim=1).float().cpu().numpy()

        yield from checked_race(f"{name}, {count} photos", ours, peer)


def garment_regions() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    pixels = rng.integers(256, size=(PHOTOS // 2, 208, 136, 3), dtype="u1")
    labels = rng.integers(12, size=pixels.shape[:3], dtype="u1")
    kernels = [(tensor(k).permute(3, 2, 0, 1), tensor(bias)) for k, bias in vgg.load()]

    def block(x: torch.Tensor, layers: Any) -> torch.Tensor:
        for kernel, bias in layers:
            x = F.conv2d(x, kernel, bias, padding=1).relu_()
        return x

    @torch.inference_mode()
    def peer(rounded: bool) -> np.ndarray:
        means = []
        for x, y in zip(tensor(normalise(pixels)).split(2), tensor(labels).split(2), strict=True):
            with autocast(rounded):
                first = block(x.permute(0, 3, 1, 2), kernels[:2])
                second = block(F.max_pool2d(first, 2), kernels[2:])
            masks = F.one_hot(y, 12).permute(0, 3, 1, 2).float()
            pairs = [(masks, first), (4 * F.avg_pool2d(masks, 2), second)]
            sums = torch.cat([m.flatten(2) @ r.flatten(2).mT.float() for m, r in pairs], dim=2)
            means.append(sums / masks.sum((2, 3))[..., None])
        return torch.cat(means).cpu().numpy()

    canvases = list(map(Canvas, pixels, labels))
    # Ours stay in float32, so that a stored model's photos keep their features.
    for rounded in {False, torch.bfloat16 == FASTEST}:
        path = f"VGG regions, {len(pixels)} crops, peer in {'bfloat16' if rounded else 'float32'}"
        rivals = (
            functools.partial(garments._network(), canvases),
            functools.partial(peer, rounded),
        )
        yield from checked_race(path, *rivals)


def texts() -> Iterator[Row]:
    model, rng = pretrained(hub.MINILM), np.random.default_rng(0)
    words = " ".join(synthetic_posts().table["title"]).split()
    lengths = rng.lognormal(3, 0.9, TEXTS).clip(1, 180).astype(int)
    captions = [" ".join(rng.choice(words, length)) for length in lengths]

    @torch.inference_mode()
    def peer() -> np.ndarray:
        """As sentence-transformers batches: sorted by length, 32 at a time."""
        pieces = [torch.tensor([101, *p, 102]) for p in word_pieces(captions, hub.MINILM)]
        order = np.argsort([len(p) for p in pieces])
        vectors = np.zeros((TEXTS, model.config.hidden_size), np.float32)
        for rows in np.split(order, range(32, TEXTS, 32)):
            ids = torch.nn.utils.rnn.pad_sequence([pieces[r] for r in rows], True).to(DEVICE)
            with autocast(True):
                states = model(ids, ids > 0).last_hidden_state
            vectors[rows] = (states * (ids > 0)[..., None]).sum(1).float().cpu().numpy()
        return vectors

    yield from checked_race(
        f"MiniLM, {TEXTS} captions", lambda: sentences.sentence_vectors(captions, hub.MINILM), peer
    )


def siglip_texts() -> Iterator[Row]:
    model = pretrained(hub.SIGLIP).text_model
    titles = sorted(set(synthetic_posts().table["title"]) - {""})[:64]

    @torch.inference_mode()
    def peer() -> np.ndarray:
        ids = tensor(siglip.padded(word_pieces(titles, hub.SIGLIP), hub.SIGLIP, end=1, pad=1))
        with autocast(True):
            return torch.cat([model(x).pooler_output for x in ids.split(32)]).float().cpu().numpy()

    ours = functools.partial(sentences.sentence_vectors, titles, hub.SIGLIP)
    yield from checked_race(f"SigLIP, {len(titles)} titles", ours, peer)
