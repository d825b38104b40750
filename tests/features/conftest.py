import pytest

from fashion_its.features.photos.parser import parsing
from tests.features.drawn import parse_by_brightness


@pytest.fixture
def quick_parser(monkeypatch):
    monkeypatch.setattr(parsing, "shipped_parser", lambda recipe=None: parse_by_brightness)
