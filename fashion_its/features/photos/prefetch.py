"""Decodes the next photos while the networks work on the present ones."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from tqdm import tqdm

from fashion_its.features.photos.decoding import UnreadablePhoto

THREADS = min(16, os.cpu_count() or 1)


def loaded_blocks[Loaded](
    paths: Sequence[str], load: Callable[[str], Loaded], size: int, problems: dict[str, str]
) -> Iterator[dict[str, Loaded]]:
    """`load(path)` by path, `size` at a time. What cannot be read goes to `problems` instead."""
    with (
        ThreadPoolExecutor(THREADS) as pool,
        tqdm(total=len(paths), desc="Photos", unit="photo", delay=2) as progress,
    ):
        coming = {path: pool.submit(load, path) for path in paths[:size]}
        for start in range(size, len(paths) + size, size):
            present = coming
            coming = {path: pool.submit(load, path) for path in paths[start : start + size]}
            block = {}
            for path, future in present.items():
                try:
                    block[path] = future.result()
                except UnreadablePhoto as error:
                    problems[path] = error.reason
            if block:
                yield block
            progress.update(len(present))


def in_threads[Loaded](function: Callable[..., Loaded], *arguments: Sequence) -> list[Loaded]:
    """`map` for work in Pillow and NumPy, which release the interpreter."""
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(function, *arguments))
