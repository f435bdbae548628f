"""`profile` from a prebuilt folder to a stored experiment."""

import hashlib

import pytest

from support import dress
from support.lab import GPU_FLOOR, NSYS, NSYS_START, statuses

pytestmark = pytest.mark.docker


def test_a_profile_is_measured_stored_and_summarized_again(lab):
    ran = lab.profile("--label", "first")
    assert (ran.status, statuses(ran)) == (0, ["ok"]), ran
    (blur,) = (row for row in ran.json["rows"] if row["name"] == "blur")
    assert (blur["board"], blur["build"], blur["kind"], blur["count"]) == ("orin", "working", "kernel", 10)
    assert blur["total_ns"] == pytest.approx(100e6, rel=0.003)
    assert len(lab.runs()) == 3  # the warm-up too
    assert lab.run("summarize", "first").json["rows"] == ran.json["rows"]

    manifest = lab.latest.manifest
    board, (cell,) = manifest.boards["orin"], manifest.cells
    assert (board.module, board.jetpack, board.profiler_version) == ("orin-nano", "6.2", "2024.5.4")
    assert cell.built.files["app"] == hashlib.sha256((lab.path / "bin/app").read_bytes()).hexdigest()
    assert cell.command[1] == "profile"
    conditions = manifest.rounds[0].runs[0].conditions
    assert (conditions.power_mode, conditions.temperature_c) == ("MAXN", 45)
    assert len(list(lab.latest.folder.glob("raw/orin/working/*/report.sqlite"))) == 2


def test_only_what_changed_is_sent_and_the_programs_writes_never_reach_the_cache(lab):
    lab.write({"data/in put.txt": "one"}).configure(app={"files": ["data"], "cwd": "run/here"})
    lab.program('cat "../../data/in put.txt" >>/tmp/seen; echo x >>"../../data/in put.txt"; launch fast')
    assert "sending" in lab.profile("--rounds", "1").stderr
    assert "sending" not in lab.profile("--rounds", "1").stderr
    lab.write({"data/in put.txt": "two"})
    assert "sending 1 file, 3 bytes" in lab.profile("--rounds", "1").stderr
    assert lab.board.sh("cat /tmp/seen").split() == ["oneonex", "oneonex", "twotwox"]


def test_the_environment_is_minimal_and_the_same_under_sudo(lab):
    lab.program('env | grep -v -e ^CAPTURE -e ^CROSSPROF_JOB | sort >"/tmp/env-$(id -un)"; launch fast')
    lab.configure(app={"env": {"MODE": "a b", "LEVEL": 1}}, board={"env": {"LEVEL": 2}})
    lab.env["LC_SURPRISE"] = "1"
    assert lab.profile("--rounds", "1").status == 0
    assert lab.configure(profile={"root": True}).profile("--rounds", "1").status == 0
    user, root = (lab.board.sh(f"cat /tmp/env-{name}") for name in ("nvidia", "root"))
    assert user == root
    assert {"MODE=a b", "LEVEL=2"} <= set(user.splitlines())
    assert "SSH_" not in user and "SUDO_" not in user and "SURPRISE" not in user


def test_builds_alternate_and_a_slower_one_fails_the_gate(lab):
    ran = lab.profile("--args", "fast", "--args", "slow", "--rounds", "4", "--gate")
    assert ran.status == 3, ran
    verdicts = {row["name"]: row["verdict"] for row in ran.json["comparison"] if row["kind"] == "kernel"}
    assert verdicts == {"blur": "slower", "sobel": "same"}
    rounds = list(zip(lab.runs()[2::2], lab.runs()[3::2], strict=True))
    assert sorted(rounds) == [("fast", "slow")] * 2 + [("slow", "fast")] * 2


def test_against_latest_runs_the_binary_last_measured(lab):
    assert lab.profile("--against", "latest").codes == {"no-baseline"}
    assert lab.program("launch slow").profile("--rounds", "1").status == 0
    ran = lab.program("launch fast").profile("--against", "latest", "--rounds", "4")
    (blur,) = (row for row in ran.json["comparison"] if row["name"] == "blur")
    assert (blur["baseline"], blur["candidate"], blur["verdict"]) == ("latest", "working", "faster")


@pytest.mark.parametrize(
    ("program", "check", "status"),
    [
        ('launch fast; [ "$1" = slow ] && launch slow', None, "run-failed"),
        ('launch "$1"; echo "$1" >answer', ["grep", "slow", "answer"], "check-failed"),
    ],
)
def test_a_build_that_is_fast_but_wrong_is_never_ranked(lab, program, check, status):
    ran = lab.program(program).configure(app={"check": check}).profile("--args", "slow", "--args", "fast")
    assert (ran.status, statuses(ran)) == (7, ["ok", status]), ran
    assert ran.json["comparison"] == []
    assert {row["build"] for row in ran.json["rows"]} == {"slow"}


def test_prepare_runs_once_for_its_inputs_and_all_builds_share_its_outputs(lab):
    make = "echo made >>/tmp/prepared; cat ../model/net.onnx /proc/sys/kernel/random/uuid >../model/engine"
    prepare = {"run": ["sh", "-c", make], "inputs": ["model/*.onnx"], "outputs": ["model/engine"]}
    lab.write({"model/net.onnx": "1", "model/notes": "a"})
    lab.configure(app={"files": ["model"], "cwd": "run", "prepare": prepare}, profile={"rounds": 1})
    lab.program("test -s ../model/engine && launch fast")

    def engines():
        assert (ran := lab.profile("--args", "a", "--args", "b")).status == 0, ran
        return {cell.inputs["model/engine"] for cell in lab.latest.manifest.cells}

    (first,) = engines()
    lab.write({"model/notes": "b"})
    assert engines() == {first}
    lab.write({"model/net.onnx": "2"})
    assert len(engines() - {first}) == 1
    lab.configure(app={"prepare": {**prepare, "per_build": True}})
    assert first not in engines()
    assert lab.board.sh("cat /tmp/prepared").count("made") == 3  # the two builds are one binary


@pytest.mark.parametrize(
    ("prepare", "words"),
    [
        ({"run": ["sleep", "999"], "timeout": 1}, "still running"),
        ({"run": ["true"], "outputs": ["engine"]}, "did not make ./engine"),
    ],
)
def test_a_prepare_that_fails_measures_nothing(lab, prepare, words):
    ran = lab.configure(app={"prepare": prepare}).profile()
    assert (ran.status, lab.runs()) == (7, [])
    assert words in ran.finding("prepare-failed")["message"]


def test_clocks_are_locked_for_the_runs_while_the_program_stays_the_users(lab):
    lab.program(f"echo $(id -un) $(cat {GPU_FLOOR}) >>/tmp/seen; launch fast")
    assert lab.configure(board={"lock_clocks": True}).profile().status == 0
    assert set(lab.board.sh("cat /tmp/seen").splitlines()) == {"nvidia 918000000"}
    assert lab.latest.manifest.rounds[0].runs[0].conditions.clocks_locked


@pytest.mark.full
def test_a_hot_board_is_waited_for_within_a_limit(lab):
    lab.board.write({dress.TEMPERATURE: "90000\n"})
    ran = lab.configure(board={"cool_timeout": 1}).profile("--rounds", "1")
    assert ran.status == 0 and "board-hot" in ran.codes
    with lab.configure(board={"cool_timeout": 100}).start("profile") as running:
        running.until_it_says("to cool")
        assert len(lab.runs()) == 2
        lab.board.write({dress.TEMPERATURE: "50000\n"})
        assert "board-hot" not in running.finish().codes


def test_a_misspelt_program_or_code_costs_no_board_time(lab):
    assert lab.profile("--allow", "no-kernal-image").codes == {"unknown-code"}
    ran = lab.configure(app={"run": ["./ap"]}).profile()
    assert (ran.status, ran.codes, lab.runs()) == (2, {"no-program"}, [])


def test_the_warm_up_is_profiled_but_not_exported(lab):
    lab.board.install_profiler(NSYS, "2024.5.4", f'echo "$*" >>/tmp/calls{NSYS_START}"$@"')
    assert lab.profile().status == 0
    assert ["--export" in call for call in lab.board.sh("cat /tmp/calls").splitlines()] == [False, True, True]
