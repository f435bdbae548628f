import pytest

from support.lab import NSYS, statuses

pytestmark = pytest.mark.docker
full = pytest.mark.full

FALSE_START = "Agent launcher failed."


@pytest.mark.parametrize(
    ("profiler", "code"),
    [
        ("echo \"unrecognised option '--cuda-graph-trace'\"; exit 1", "profiler-failed"),
        ('CAPTURE= "$@"', "no-report"),
        ('"$@"; truncate -s 5000 "$CAPTURE"', "unreadable-file"),
        ('"$@"; rm "$CAPTURE"; echo NVIDIA Nsight Systems Stream 1.2 >"${CAPTURE%.*}.qdstrm"', "no-importer"),
        pytest.param('"$@"; /tmp/nsys 999', "profiler-hung", marks=full),
    ],
)
def test_a_profiler_that_fails_is_blamed_once_the_program_has_run_alone(lab, profiler, code):
    lab.board.sh("cp /bin/sleep /tmp/nsys")
    lab.profiler(profiler).configure(profile={"report_timeout": 1})
    ran = lab.profile()
    assert (ran.status, statuses(ran), ran.json["rows"]) == (7, ["nothing-measured"], [])
    finding = ran.finding(code)
    assert "the fault is with nsys" in finding["message"] and NSYS in finding["fix"]


def test_a_board_with_no_profiler_is_refused_before_the_build(lab):
    lab.board.sh(f"rm {NSYS}")
    ran = lab.configure(build={"prebuilt": None, "command": ["false"]}).profile()
    assert (ran.status, ran.codes) == (6, {"no-profiler"})


def test_a_good_report_after_a_planned_stop_counts_whatever_the_status(lab):
    assert lab.profiler('"$@"; exit 143').profile("--duration", "1").status == 0


@full
def test_a_slow_report_has_a_deadline_of_its_own(lab):
    lab.board.sh("cp /bin/sleep /tmp/nsys")
    lab.profiler('CAPTURE=$TMPDIR/late "$@"; /tmp/nsys 12; mv "$TMPDIR/late" "$CAPTURE"')
    assert lab.configure(app={"timeout": 2}).profile("--rounds", "1").status == 0


def test_only_a_profiler_that_never_started_is_tried_again(lab):
    lab.profiler(
        f'echo >>/tmp/tries; [ $(wc -l </tmp/tries) -gt 2 ] || {{ echo "{FALSE_START}"; exit 1; }}; "$@"'
    )
    assert (lab.profile().status, len(lab.runs())) == (0, 3)
    ran = lab.profiler(f'echo "{FALSE_START}"; exit 1').profile()
    assert ran.status == 7 and "profiler-did-not-start" in ran.codes
