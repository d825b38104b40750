"""Presets and settings. Each preset is a short file here with a `get_config()`."""

from fashion_its.configs.loading import PRESETS, Config, load_config, override

__all__ = ["PRESETS", "Config", "load_config", "override"]
