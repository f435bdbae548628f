import io
import secrets
import shutil
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from crossprof import cache
from crossprof.docker_engine import Engine
from crossprof.resources import EXAMPLES
from support.projects import Folder


@pytest.fixture
def no_proofs(monkeypatch, tmp_path):
    """No image has proved itself yet."""
    monkeypatch.setattr(cache, "cache_folder", lambda: tmp_path)


@pytest.fixture
def scratch_images(monkeypatch):
    """The tags of the images that are built from now on. They go when the test ends."""
    tags, build = [], Engine.build

    def recorded(engine, tag, *arguments):
        tags.append(tag)
        return build(engine, tag, *arguments)

    monkeypatch.setattr(Engine, "build", recorded)
    yield tags
    for tag in reversed(tags):
        Engine.connect().remove_image(tag)


@pytest.fixture
def own_image(engine):
    """Builds a Dockerfile as a user would, and gives the image's name."""
    tags = []

    def make(dockerfile, tag=None):
        context, member = io.BytesIO(), tarfile.TarInfo("Dockerfile")
        member.size = len(dockerfile)
        with tarfile.open(fileobj=context, mode="w") as archive:
            archive.addfile(member, io.BytesIO(dockerfile.encode()))
        context.seek(0)
        tag = tag or f"crossprof-tests/own:{secrets.token_hex(4)}"
        tags.append(engine.build(tag, context, {}, print).id)
        return tag

    yield make
    for tag in reversed(tags):
        engine.remove_image(tag)


@pytest.fixture
def example(engine, tmp_path):
    """A copy of the example, with one build. Its volumes go with it."""
    folder = tmp_path.resolve() / "example"
    shutil.copytree(EXAMPLES / "image-pipeline", folder, ignore=shutil.ignore_patterns("crossprof.toml"))
    (folder / "crossprof.toml").touch()
    yield Folder(folder)
    engine.clean(labels={"crossprof.project": str(folder)})


@pytest.fixture
def serve():
    """Serves a folder on loopback, and gives its address."""
    servers = []

    def start(folder):
        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
        servers.append(server)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
