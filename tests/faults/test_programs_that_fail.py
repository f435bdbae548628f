import shutil

import pytest

from support.data import FIXTURES
from support.lab import statuses

pytestmark = pytest.mark.docker
full = pytest.mark.full


@pytest.mark.parametrize(
    ("program", "words"),
    [
        ("echo no camera; kill -SEGV $$", "died of SIGSEGV"),
        ("launch fast; echo no camera; exit 3", "exited with status 3"),
        ("echo no camera; kill -KILL $$", "runs out of memory"),
        pytest.param("echo no camera; trap '' INT TERM; sleep 999", "still running", marks=full),
    ],
)
def test_a_failing_program_is_blamed_with_its_last_lines_and_a_command_to_repeat(lab, program, words):
    ran = lab.program(program).configure(app={"timeout": 3}).profile()
    assert (ran.status, statuses(ran), ran.json["rows"]) == (7, ["run-failed"], [])
    finding = ran.finding("program-failed")
    assert words in finding["message"] and "no camera" in finding["message"]
    if "sleep" not in program:
        assert "no camera" in lab.board.sh(f"su nvidia -c '{finding['fix'].splitlines()[-1]}' || true")


def test_a_program_may_read_fork_flood_and_print_anything(lab):
    lab.program("""
        cat
        setsid sleep 999 &
        (sleep 999 &)
        head -c 30000000 /dev/zero | tr '\\0' x
        printf '\\n\\377\\376\\0\\033[2J the end\\n'
        launch fast""")
    assert lab.profile("--rounds", "1").status == 0
    (log,) = lab.latest.folder.glob("logs/run*")
    assert log.stat().st_size < 600_000 and log.read_text().endswith("the end\n")


def test_a_program_that_never_exits_is_stopped_gently_once_its_window_has_closed(lab):
    lab.program("""
        trap 'launch fast; exit' INT
        sleep 2; : >"$TMPDIR/nsys-report-1.qdstrm"; : >/tmp/began
        while sleep 0.1; do :; done""")
    ran = lab.profile("--trigger", "frame", "--duration", "1", "--rounds", "1")
    assert ran.status == 0, ran


def test_a_trigger_that_never_comes_is_named(lab):
    lab.program("sleep 999").configure(app={"timeout": 1})
    ran = lab.profile("--trigger", "frame", "--duration", "1")
    assert (ran.status, statuses(ran), ran.codes) == (7, ["nothing-measured"], {"trigger-not-reached"})


def test_a_binary_that_will_not_run_is_never_uploaded(lab):
    shutil.copy("/bin/sh", lab.path / "bin/plugin.so")
    shutil.copy(FIXTURES / "elf/cuda13/sm110", lab.path / "bin")
    ran = lab.profile()
    assert (ran.status, statuses(ran)) == (4, ["will-not-run"]) and "no-kernel-image" in ran.codes
    assert lab.board.sh("ls -A /home/nvidia") == ""


def test_a_binary_that_somebody_still_runs_is_replaced(lab):
    assert lab.profile("--rounds", "1").status == 0
    lab.board.sh("""
        cd /home/nvidia/.cache/crossprof/deployed/*/build-0; cp /bin/sleep app
        setsid ./app 999 >/dev/null 2>&1 &""")
    assert lab.profile("--rounds", "1").status == 0
    lab.board.sh("pkill -x app")  # which fails if we ended a process that was not ours
