"""Settings, and the loading of the presets in the repository's configs/."""

from fashion_its.configs.loading import PRESETS, Config, load_config, override

__all__ = ["PRESETS", "Config", "load_config", "override"]
