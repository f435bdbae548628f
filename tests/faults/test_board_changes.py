"""The board, its clocks or its conditions change under us."""

import os
import signal

import pytest

from support import board_identities
from support.lab import statuses

pytestmark = pytest.mark.docker


def test_the_boards_date_is_never_used(lab):
    """A container shares our clock, so its `date` lies and its files' times jump instead."""
    lab.board.write({"/usr/local/bin/date": '#!/bin/sh\ntouch /tmp/asked; exec /bin/date -d @0 "$@"\n'})
    jump = '[ "$run" = 2 ] && when=2099-01-01 || when=1970-01-02'
    lab.program(f'launch fast; {jump}; find "$HOME/.." -exec touch -hd $when {{}} +')
    assert lab.profile().status == 0
    again = lab.profile()
    assert again.status == 0 and "sending" not in again.stderr
    manifest = lab.latest.manifest
    assert all(manifest.created < run.started < run.ended for each in manifest.rounds for run in each.runs)
    assert "asked" not in lab.board.sh("ls /tmp")


def test_a_change_that_keeps_size_and_time_is_deployed(lab):
    lab.program("echo one >>/tmp/seen; launch fast")
    before = (lab.path / "bin/app").stat()
    assert lab.profile("--rounds", "1").status == 0
    lab.program("echo two >>/tmp/seen; launch fast")
    os.utime(lab.path / "bin/app", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert lab.profile("--rounds", "1").status == 0
    assert lab.board.sh("cat /tmp/seen").split() == ["one", "one", "two", "two"]


def test_a_board_that_was_flashed_again_is_a_new_board(lab):
    with lab.program('[ "$run" != 3 ] || pause; launch fast').start("profile") as running:
        running.until(lab.paused)
        running.process.send_signal(signal.SIGINT)
        running.finish()
    lab.board.dress("orin-nano-6.2").write({"/etc/nv_tegra_release": "# R36 (release), REVISION: 4.9\n"})
    lab.profiler().program("launch fast")
    ran = lab.profile("--resume")
    assert (ran.status, ran.codes) == (6, {"board-changed"})
    ran = lab.profile()
    assert (ran.status, ran.json["since"]) == (0, []) and "sending" in ran.stderr
    assert [finding["severity"] for finding in ran.json["findings"] if finding["stage"] == "probe"] == [
        "warning"
    ]


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ("no-lock", "clocks-not-locked"),
        ("no-restore", "clocks-not-restored"),
        pytest.param("hangs", "clocks-not-locked", marks=pytest.mark.full),
    ],
)
def test_clocks_that_disobey_are_told_and_put_right_by_the_next_run(lab, fault, code):
    lab.board.write({board_identities.CLOCKS_FAULT: fault})
    ran = lab.configure(board={"lock_clocks": True}).profile("--rounds", "1")
    assert (ran.status, ran.codes) == (0, {code})
    lab.board.write({board_identities.CLOCKS_FAULT: ""})
    assert lab.profile("--rounds", "1").codes <= {"conditions-differ"}


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        (board_identities.OVER_CURRENT, "999", "over-current"),
        (board_identities.POWER_MODE, "15W", "power mode changed"),
    ],
)
def test_a_round_with_one_disturbed_run_is_dropped_whole(lab, path, value, cause):
    lab.board.sh(f"chmod 666 {path}")
    lab.program(f'[ "$run" != 6 ] || {{ echo {value} >{path}; launch slow; exit; }}; launch fast')
    ran = lab.profile("--args", "a", "--args", "b", "--rounds", "3")
    assert [cause in (each.dropped or "") for each in lab.latest.manifest.rounds] == [False, True, False]
    assert ran.status == 0 and lab.latest.table()["round"].unique().sort().to_list() == [1, 3]


def test_a_board_that_always_throttles_measures_nothing(lab):
    lab.board.write({board_identities.THROTTLE: "1\n"})
    ran = lab.profile()
    assert (ran.status, statuses(ran), ran.json["rows"]) == (7, ["nothing-measured"], [])
    assert "drop_throttled = false" in ran.finding("throttled")["fix"]
    ran = lab.configure(board={"drop_throttled": False}).profile()
    assert (ran.status, statuses(ran), ran.finding("throttled")["severity"]) == (0, ["ok"], "warning")


def test_a_board_that_counts_two_over_current_events_a_second_gets_its_verdict(lab):
    lab.board.sh(f"chmod 666 {board_identities.OVER_CURRENT}")
    count = f"echo $((344 + 2 * run)) >{board_identities.OVER_CURRENT}"  # A short run counts as one second.
    ran = lab.program(f"{count}; launch $1").profile("--args", "fast", "--args", "slow", "--rounds", "4")
    rounds = lab.latest.manifest.rounds
    assert [each.dropped for each in rounds] == [None] * 4
    assert all(0 < run.conditions.over_current_per_s <= 2 for each in rounds for run in each.runs)
    assert {row["name"]: row["verdict"] for row in ran.json["comparison"]}["blur"] == "slower"
    assert not ran.codes & {"throttled", "over-current-differs", "dropped-rounds"}


def test_the_logins_habits_disturb_nothing(lab):
    variables = (
        "TAR_OPTIONS=--no-such-option GZIP=--no-such-option POSIXLY_CORRECT=1 CDPATH=/usr BLOCK_SIZE=human "
        "DF_BLOCK_SIZE=1G ENV=/absent LD_PRELOAD=/absent.so PS_FORMAT=comm QUOTING_STYLE=c"
    )
    question = 'echo "ros: foxy(1) noetic(2)?"; read choice'
    lab.board.write({"/home/nvidia/.bashrc": f"{question}\nexport {variables}\n"})
    lab.board.sh("chown nvidia /home/nvidia/.bashrc")
    ran = lab.configure(board={"lock_clocks": True}).profile("--rounds", "1")
    assert (ran.status, ran.codes) == (0, set()), ran
