from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crossprof.experiment.plan import order
from crossprof.manifest import Manifest

BASE = '[app]\nrun = ["./app"]\n[boards.orin]\nhost = "orin-a"\n'


@pytest.fixture
def repository(local):
    return [local.commit({"number": str(number)})[:8] for number in range(3)]


def dry_run(local, extra, *flags):
    return local.write({"crossprof.toml": BASE + extra}).profile("--dry-run", *flags)


def builds(ran):
    return [result["build"] for result in ran.json["results"]]


def test_the_default_is_three_rounds_of_the_working_tree(local):
    ran = dry_run(local, "")
    assert (builds(ran), ran.json["rounds"]) == (["working"], 3)
    assert not local.store.exists()


def test_a_matrix_multiplies_and_flags_override_it(local):
    matrix = '[matrix]\ndefines = { TILE = [1] }\nargs = [[], ["-n", "a b"]]'
    ran = dry_run(local, matrix, "--define", "TILE=8, 16")
    assert builds(ran) == ["TILE=8 no args", "TILE=8 -n 'a b'", "TILE=16 no args", "TILE=16 -n 'a b'"]
    assert ran.json["rounds"] == 10


def test_against_compares_the_working_tree_with_a_ref(local, repository):
    assert builds(dry_run(local, "[builds.a]\n[builds.b]", "--against", "main")) == ["main", "working"]


def test_a_range_is_a_build_for_each_commit(local, repository):
    assert builds(dry_run(local, "", "--ref", "HEAD~2..HEAD")) == repository


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        (["--build", "absent"], "unknown-build"),
        (["--board", "absent"], "unknown-board"),
        (["--define", "A=" + ",".join(map(str, range(101)))], "too-many-builds"),
        (["--define", "A;B=1"], "bad-configuration"),
        (["--flags", "'"], "bad-usage"),
        (["--against", "latest"], "no-baseline"),
        (["--resume"], "cannot-resume"),
    ],
)
def test_an_impossible_plan_is_refused(local, flags, code):
    ran = dry_run(local, "", *flags)
    assert (ran.status, ran.codes) == (2, {code})


@given(count=st.integers(1, 7), seed=st.integers(0, 2**32))
def test_every_build_has_every_place_equally_often(count, seed):
    variants = dict.fromkeys(f"build {number}" for number in range(count))
    plan = Manifest.model_construct(builds=variants, seed=seed)

    rounds = [order(plan, number) for number in range(1, 2 * count + 1)]

    assert all(sorted(each) == sorted(variants) for each in rounds)
    assert set(Counter(place for each in rounds for place in enumerate(each)).values()) == {2}
    assert rounds[0] == order(plan, 1)
