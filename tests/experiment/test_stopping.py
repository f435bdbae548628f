"""Automatic rounds: when they stop, what is stored, and what replaces a dropped round."""

import json

import pytest

from support.experiments import measure, row

# Each build counts its own runs, so the captures that it gets do not depend on the random order.
LAUNCH = """run=$(($(grep -c -x -e "$*" "$NOTES/runs") + 2 * $#)); launch ${1-fast}"""


@pytest.fixture
def auto(local):
    local.program(LAUNCH)
    return local.configure(profile={"rounds": "auto"}, builds={"a": {}, "b": {"args": ["slow"]}})


def verdicts(rows):
    return {each["name"]: (each["verdict"], each["p_adjusted"]) for each in rows}


def test_a_clear_result_ends_the_rounds_and_reads_the_same_later(auto):
    ran = auto.profile("--gate")
    manifest = auto.latest.manifest
    assert (ran.status, len(manifest.rounds), manifest.format) == (3, 4, 3)
    assert manifest.rounds_left("orin", ["a", "b"]) == 0
    later = auto.run("compare", "latest")
    assert verdicts(json.loads(later.stdout)["rows"]) == verdicts(json.loads(ran.stdout)["comparison"])


def test_an_open_row_runs_to_the_limit_and_progress_is_shown(auto):
    auto.configure(profile={"max_rounds": 5}, compare={"threshold": 10.05})
    assert auto.profile().status == 0
    assert len(auto.latest.manifest.rounds) == 5
    events = auto.latest.log("events").read_text()
    assert "round 5 of at most 5: 3 of 4 rows settled; GPU busy +6." in events


@pytest.mark.full
def test_a_resumed_experiment_stops_where_it_would_have(auto):
    auto.program(f'[ "$run" -ne 7 ] || interrupt; {LAUNCH}')
    with auto.start("profile") as running:
        assert running.finish().status == 130
    assert auto.profile("--resume", "--gate").status == 3
    assert len(auto.latest.manifest.rounds) == 4


def test_one_build_has_no_verdict_to_wait_for(local):
    assert json.loads(local.profile("--rounds", "AUTO", "--dry-run").stdout)["rounds"] == 3


@pytest.mark.parametrize(
    ("auto_rounds", "dropped", "left"), [(False, [1, 2], 0), (True, [1, 2], 2), (True, [1, 2, 3, 4], 0)]
)
def test_a_dropped_round_is_replaced_within_a_limit(store, auto_rounds, dropped, left):
    experiment = measure(store, {"a": [row("x", 1)]}, dropped=dropped, auto_rounds=auto_rounds)
    assert experiment.manifest.rounds_left("orin", ["a"]) == left
