"""Finds the best person in a photo and labels the garments: a small head on frozen DINOv2."""

from pathlib import Path

from fashion_its.features.arrays import RECIPE


def head_file(recipe: int = RECIPE) -> Path:
    return Path(__file__).with_name(f"head-{recipe}.safetensors")
