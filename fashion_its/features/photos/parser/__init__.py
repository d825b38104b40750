"""Finds the best person in a photo and labels the garments: a small head on frozen DINOv2."""

from pathlib import Path

HEAD_FILE = Path(__file__).with_name("head.safetensors")
