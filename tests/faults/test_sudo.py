import pytest

from support.boards import PASSWORD
from support.lab import statuses

pytestmark = pytest.mark.docker


def with_sudo(lab, mode):
    lab.board.dress("orin-nano-6.2", sudo=mode)
    return lab.profiler()


@pytest.mark.parametrize(
    ("mode", "password", "code"),
    [
        ("password", None, "sudo-needs-password"),
        ("password", "wrong", "sudo-wrong-password"),
        ("denied", PASSWORD, "sudo-denied"),
        ("allow-list", PASSWORD, "sudo-denied"),
    ],
)
def test_a_profiler_that_needs_root_and_cannot_have_it_stops_before_the_build(lab, mode, password, code):
    lab.env |= {"CROSSPROF_SUDO_PASSWORD": password} if password else {}
    broken = {"prebuilt": None, "command": ["false"]}
    ran = with_sudo(lab, mode).configure(profile={"root": True}, build=broken).profile()
    assert (ran.status, statuses(ran), ran.codes) == (6, ["board-failed"], {code})


def test_clocks_that_cannot_be_locked_are_only_a_warning(lab):
    ran = with_sudo(lab, "denied").configure(board={"lock_clocks": True}).profile()
    assert (ran.status, ran.codes) == (0, {"clocks-not-locked"})


def test_roots_private_files_come_back_and_become_the_users(lab):
    lab.env["CROSSPROF_SUDO_PASSWORD"] = PASSWORD
    with_sudo(lab, "password").configure(profile={"root": True})
    lab.program('umask 077; id -un >/tmp/who; mkdir -p out "$HOME/.nv"; : >out/image; launch fast')
    assert lab.profile().status == 0
    assert lab.board.sh("cat /tmp/who") == "root\n"
    assert lab.left_as_found()
    assert lab.run("clean").status == 0


def test_a_lease_that_is_root_only_for_the_clocks_runs_no_job_as_root(lab):
    lab.env["CROSSPROF_SUDO_PASSWORD"] = PASSWORD
    with_sudo(lab, "password").configure(board={"lock_clocks": True})
    lab.program("grep -h ^root_jobs= /run/crossprof-*/settings >/tmp/seen; id -un >>/tmp/seen; launch fast")
    assert lab.profile("--rounds", "1").status == 0
    assert lab.board.sh("cat /tmp/seen") == "root_jobs=''\nnvidia\n"
