import pytest

from fashion_its.posts import TableOptions, read_posts


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("FASHION_ITS_CACHE", str(tmp_path_factory.getbasetemp() / "posts-cache"))


@pytest.fixture
def read(tmp_path):
    """Writes text or bytes to a file, and reads it as posts."""

    def write_and_read(content, name="posts.csv", need_owner=True, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_posts(path, TableOptions(**options), need_owner)

    return write_and_read
