"""The engine: its errors, its streams, and that nothing of ours outlives us."""

import io
import os
import random
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import docker
import pytest

from crossprof.build.base import DEBIAN, base_image
from crossprof.engine import Engine
from crossprof.events import silent
from crossprof.findings import BuildError
from support.cli import crossprof

_ENDLESS_BUILD = """
import sys
from crossprof.build.recipes import Recipe, image
from crossprof.engine import Engine
from crossprof.events import silent

image(Engine.connect(), Recipe("endless", f"ARG BASE\\nFROM $BASE\\nRUN sleep 300 # {sys.argv[1]}"), silent)
"""


@pytest.fixture
def debian(engine):
    return base_image(engine, DEBIAN, silent).id


def containers():
    return docker.from_env().api.containers(all=True)


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def test_without_docker_a_build_says_so(tmp_path):
    arguments = ["build", "--module", "orin-nano", "--jetpack", "6.2", "--format", "json"]
    ran = crossprof(*arguments, cwd=tmp_path, env={"DOCKER_HOST": f"unix://{tmp_path}/absent"})
    finding = ran.finding("no-engine")
    assert ran.status == 5
    assert finding["message"].endswith(f"{tmp_path}/absent: No such file or directory")
    assert "start Docker" in finding["fix"]


def test_a_socket_that_is_not_ours_names_the_group(monkeypatch):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/socket")
        listener.listen()
        Path(folder, "socket").chmod(0)
        for name in ("HOME", "DOCKER_CONFIG"):
            monkeypatch.setenv(name, "/nonexistent")
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/socket")
        user = os.geteuid()
        try:
            os.seteuid(user or 65534)  # nothing is forbidden to root
            with pytest.raises(BuildError, match=r"socket: Permission denied$") as caught:
                Engine.connect()
        finally:
            os.seteuid(user)
    assert "usermod -aG docker" in caught.value.finding.fix


@pytest.mark.docker
def test_streams_and_statuses_pass_whole(engine, debian):
    data, output, lines = random.Random(0).randbytes(5 << 20), io.BytesIO(), []
    with engine.container(debian) as container:
        script = ["sh", "-c", r'cat; printf "one\n$WORD" >&2; exit 3']
        streams = {"stdin": io.BytesIO(data), "stdout": output, "on_line": lines.append}
        assert container.run(script, env={"WORD": "twö"}, **streams) == 3
        assert (output.getvalue() == data, lines) == (True, ["one", "twö"])
        assert container.run(["sh", "-c", "exit 4"], stdin=io.BytesIO(data)) == 4

        lines.clear()
        container.run(["ls", "/sys/class/net"], on_line=lines.append)
        assert "lo" in lines and "eth0" not in lines

        with pytest.raises(BuildError, match=r"stopped after 0\.2 s"):
            container.run(["sleep", "300"], timeout=0.2)
    assert container.id not in [each["Id"] for each in containers()]


@pytest.mark.docker
def test_cleaning_spares_other_projects_and_volumes_in_use(engine, debian):
    mine, idle, busy, other = (f"crossprof-tests-{secrets.token_hex(4)}" for _ in range(4))
    for name, project in ((idle, mine), (busy, mine), (other, other)):
        engine.volume(name, {"crossprof.project": project})
    with engine.container(debian, volumes={busy: "/busy"}):
        assert engine.clean(labels={"crossprof.project": mine}) == [idle]
    assert engine.clean(labels={"crossprof.project": mine}) == [busy]
    assert engine.remove_volume(other)


@pytest.mark.docker
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_image_build_leaves_no_container(how):
    mark = secrets.token_hex(8)

    def states():
        return [each["State"] for each in containers() if mark in each["Command"]]

    with subprocess.Popen([sys.executable, "-c", _ENDLESS_BUILD, mark], stderr=subprocess.DEVNULL) as build:
        started = eventually(lambda: states() == ["running"])
        build.send_signal(how)
    assert started
    assert eventually(lambda: not states())
    assert not docker.from_env().api.images("crossprof/endless")
