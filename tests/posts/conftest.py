import pytest

from fashion_its.posts import Needs, TableOptions, read_posts


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("FASHION_ITS_CACHE", str(tmp_path_factory.getbasetemp() / "posts-cache"))


@pytest.fixture
def write(tmp_path):
    """Writes each name's text or bytes to a file."""

    def write_files(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)

    return write_files


@pytest.fixture
def read(tmp_path, write):
    """Writes text or bytes to a file, and reads it as posts."""

    def write_and_read(content, name="posts.csv", needs=Needs.OWNER_AND_CONTENT, **options):
        write({name: content})
        return read_posts(tmp_path / name, TableOptions(**options), needs)

    return write_and_read
