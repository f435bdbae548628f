import pytest

from crossprof.profilers.read import read


@pytest.fixture
def saved(tmp_path):
    """Write text or bytes to a file, and return its path."""

    def save(content):
        path = tmp_path / "file"
        path.write_bytes(content.encode(errors="surrogateescape") if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture(params=["nsys", "nvprof"])
def reading(request, tmp_path):
    """Write a made-up capture as each tool's database, and read it."""
    return lambda capture, **options: read(getattr(capture, request.param)(tmp_path / "run"), **options)
