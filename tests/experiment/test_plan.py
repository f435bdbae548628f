import subprocess
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crossprof import config
from crossprof.experiment.plan import make_plan, order
from support.cli import crossprof

BASE = '[app]\nrun = ["./app"]\n[boards.orin]\nhost = "orin-a"\n'


@pytest.fixture
def repository(tmp_path):
    def git(*words):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        done = subprocess.run(
            ["git", *identity, *words], cwd=tmp_path, capture_output=True, text=True, check=True
        )
        return done.stdout.strip()

    git("init", "-b", "main")
    commits = []
    for number in range(3):
        git("commit", "--allow-empty", "-m", str(number))
        commits.append(git("rev-parse", "--short=8", "HEAD"))
    return commits


def dry_run(folder, extra, *flags):
    (folder / "crossprof.toml").write_text(BASE + extra)
    return crossprof("profile", "--dry-run", "--format", "json", *flags, cwd=folder)


def builds(ran):
    return [result["build"] for result in ran.json["results"]]


def test_the_default_is_three_rounds_of_the_working_tree(tmp_path):
    ran = dry_run(tmp_path, "")
    assert (builds(ran), ran.json["rounds"]) == (["working"], 3)
    assert not (tmp_path / ".crossprof").exists()


def test_a_matrix_multiplies_and_flags_override_it(tmp_path):
    matrix = '[matrix]\ndefines = { TILE = [1] }\nargs = [[], ["-n", "a b"]]'
    ran = dry_run(tmp_path, matrix, "--define", "TILE=8, 16")
    assert builds(ran) == ["TILE=8 no args", "TILE=8 -n 'a b'", "TILE=16 no args", "TILE=16 -n 'a b'"]
    assert ran.json["rounds"] == 10


def test_against_compares_the_working_tree_with_a_ref(tmp_path, repository):
    assert builds(dry_run(tmp_path, "[builds.a]\n[builds.b]", "--against", "main")) == ["main", "working"]


def test_a_range_is_a_build_for_each_commit(tmp_path, repository):
    assert builds(dry_run(tmp_path, "", "--ref", "HEAD~2..HEAD")) == repository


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
def test_an_impossible_plan_is_refused(tmp_path, flags, code):
    ran = dry_run(tmp_path, "", *flags)
    assert (ran.status, ran.codes) == (2, {code})


@given(count=st.integers(1, 7), seed=st.integers(0, 2**32))
def test_every_build_has_every_place_equally_often(count, seed):
    settings = config.Config(app={"run": ["./app"]}, boards={"orin": {"host": "orin-a"}})
    variants = {f"build {number}": config.Variant() for number in range(count)}
    plan = make_plan(config.Project(folder=".", config=settings), variants, command="profile")
    plan = plan.model_copy(update={"seed": seed})

    rounds = [order(plan, number) for number in range(1, 2 * count + 1)]

    assert all(sorted(each) == sorted(variants) for each in rounds)
    assert set(Counter(place for each in rounds for place in enumerate(each)).values()) == {2}
    assert rounds[0] == order(plan, 1)
