"""`doctor` and `init`, on stand-in boards."""

import json
import tomllib

import pytest

from crossprof.commands.doctor import doctor
from crossprof.commands.init import init
from crossprof.model.events import silent
from crossprof.model.findings import BoardError, UsageError, has_errors
from support import board_identities
from support.boards import dressed, stand_in
from support.cli import crossprof

pytestmark = pytest.mark.docker


@pytest.fixture
def file(tmp_path, monkeypatch):
    """The configuration of the project that we are in, whose user can reach the shared board."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CROSSPROF_SSH_CONFIG", str(dressed("bare").ssh_config))
    return tmp_path / "crossprof.toml"


def codes(document):
    return {finding.code for finding in document.findings}


def test_init_writes_a_configuration_that_doctor_passes_and_neither_touches_the_board(file):
    board = dressed()
    file.with_name("Makefile").write_text("stencil: stencil.c\n\t$(CC) -O2 -o $@ $<\n")
    file.with_name("stencil.c").write_text("int main(void) { return 0; }\n")
    assert not has_errors(init(silent, board.host).findings)
    assert tomllib.loads(file.read_text()) == {
        "app": {"run": ["./stencil"]},
        "build": {"optimize": True},
        "boards": {"stand-in": {"host": "stand-in", "lock_clocks": True}},
    }
    ran = crossprof("doctor")
    assert ran.status == 0, ran
    for words in ("Jetson Orin Nano on JetPack 6.2", "2024.5.4 (chosen)", "power mode MAXN", "No problems"):
        assert words in ran.stdout
    assert ran.stdout.endswith("crossprof demo --host stand-in\n")
    assert board.sh("ls -A /home/nvidia") == ""


@pytest.mark.parametrize(("name", "warned"), [("orin-nano-6.2", True), ("agx-orin-5.1", False)])
def test_doctor_wants_the_render_group_from_jetpack_6(file, name, warned):
    board = dressed(name)
    board.sh("groupadd -f render")
    found = [it for it in doctor(silent, board.host).findings if it.code == "no-gpu-access"]
    assert [it.severity for it in found if "-aG render nvidia" in it.fix] == (["warning"] if warned else [])
    board.sh("usermod -aG render nvidia")
    assert "no-gpu-access" not in codes(doctor(silent, board.host))


def test_init_keeps_hostile_names_as_text_and_leaves_clocks_alone_without_sudo(file):
    board, folder = dressed(sudo="denied"), file.with_name('a "b"\n[x] \\ é\x7f')
    folder.mkdir()
    (folder / "Makefile").write_text("all:\n")
    init(silent, f"nvidia@{board.host}")
    assert tomllib.loads(file.read_text()) == {
        "app": {},
        "build": {"optimize": True, "command": ["make", "-C", folder.name]},
        "boards": {"stand-in": {"host": "nvidia@stand-in"}},
    }


def test_init_never_overwrites(file):
    file.write_text("# mine")
    with pytest.raises(UsageError) as caught:
        init(silent, "orin-b")
    assert file.read_text() == "# mine"
    assert "[boards.orin-b]" in caught.value.finding.fix


def test_init_writes_nothing_for_a_board_that_it_cannot_reach(file):
    board = dressed()
    board.network.cut(for_good=True)
    with pytest.raises(BoardError):
        init(silent, board.far_host)
    assert not file.exists()


def test_init_says_what_it_could_not_fill_in(file):
    document = init(silent, dressed("agx-xavier-4.1.1").host)
    assert (document.status, codes(document)) == (0, {"no-build-system", "no-program"})


def test_doctor_lists_every_problem_of_every_board(file):
    board = dressed("agx-orin-5.1", sudo="allow-list")
    board.write(
        {"/home/nvidia/ncu": board_identities.elf_header("x86_64"), board_identities.TEMPERATURE: "91000\n"},
        before="usermod -G '' nvidia; install -m 600 /dev/null /tmp/crossprof.lock",
    )
    board.network.cut(for_good=True)
    file.write_text(f"""
        app.files = ["absent.bin"]
        boards.sick = {{ host = "{board.host}", workdir = "/usr" }}
        boards.away.host = "{board.far_host}"
    """)
    document = doctor(silent)
    sick = ("sudo-denied", "no-gpu-access", "wrong-machine", "bad-workdir", "board-hot", "bad-lock")
    assert {(it.board, it.code) for it in document.findings} == {
        (None, "no-program"),
        (None, "no-matching-files"),
        ("away", "board-unreachable"),
        *(("sick", code) for code in sick),
    }
    assert all(it.fix for it in document.findings)
    assert document.status == 2
    assert [it["jetpack"] for it in json.loads(document.json())["boards"]] == ["5.1", None]


def test_doctor_takes_a_host_where_there_is_no_configuration_and_goes_on_past_an_unknown_release(file):
    board = dressed()
    board.write({"/etc/nv_tegra_release": "# R99 (release), REVISION: 1.0"}, before="usermod -G '' nvidia")
    document = doctor(silent, board.host)
    assert (document.status, codes(document)) == (6, {"no-configuration", "unknown-jetpack", "no-gpu-access"})


@pytest.mark.parametrize(("build", "status"), [("", 5), ('build.prebuilt = "."', 0)])
def test_docker_is_missed_only_where_it_is_needed(file, monkeypatch, build, status):
    file.write_text(f'app.run = ["./a"]\n{build}')
    monkeypatch.setenv("DOCKER_HOST", f"unix://{file.parent}/none")
    assert doctor(silent).status == status


@pytest.mark.full
def test_doctor_tells_a_small_disk_that_allows_no_programs(tmp_path):
    with stand_in(host_config={"Tmpfs": {"/small": "size=1m,noexec,mode=1777"}}) as board:
        settings = f'app.run = ["./a"]\nboards.it = {{ host = "{board.host}", workdir = "/small/a/b" }}'
        (tmp_path / "crossprof.toml").write_text(settings)
        ran = crossprof("doctor", "it", "--format", "json", cwd=tmp_path, env=board.env)
        assert (ran.status, ran.codes, board.sh("ls -A /small")) == (6, {"disk-full", "bad-workdir"}, "")
