"""The store stays open both ways between the first release's real code and today's."""

import json
from unittest import mock

import pytest

from support import release
from support.lab import statuses
from support.release import assert_holds


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return release.unpack(tmp_path_factory.mktemp("release"))


@pytest.fixture
def old(local, released):
    """Runs a command of the first release in the project."""

    def run(*arguments):
        with mock.patch.dict(local.env, PYTHONPATH=released):
            return local.run(*arguments)

    return run


def changes(ran):
    keys = ("baseline", "candidate", "name", "ratio")
    rows = ran.json.get("comparison", ran.json["rows"])
    return [[row[key] for key in keys] for row in rows if row["kind"] == "kernel"]


def test_its_experiments_open_whole(local, old):
    then = old("profile", "--args", "fast", "--args", "slow", "--threshold", "5")
    stored = json.loads((local.latest.folder / "manifest.json").read_text())
    assert "salt" not in stored
    assert_holds(local.latest.manifest.model_dump(mode="json"), stored)
    assert changes(local.run("compare", "latest")) == changes(then) != []
    assert statuses(local.profile("--against", "latest", "--rounds", "1")) == ["ok", "ok"]


@pytest.mark.full
def test_neither_resumes_the_others_unfinished_experiment(local, old):
    local.program("interrupt")
    assert old("profile").status == 130
    assert "an earlier crossprof" in local.profile("--resume").finding("cannot-resume")["message"]
    assert local.profile().status == 130
    assert old("profile", "--resume").codes == {"cannot-resume"}


def test_it_reads_ours_rightly_or_calls_them_newer(local, old):
    local.write({"model": ""}).configure(app={"tracked": ["model"]}).program("launch $SPEED").commit()
    now = local.profile("--env", "SPEED=fast,slow", "--label", "sweep")
    local.profile("--env", "SPEED=fast,slow", "--against", "main", "--rounds", "1")
    (local.path / "crossprof.toml").unlink()
    assert changes(old("compare", "sweep")) == changes(now) != []
    assert old("compare", local.latest.manifest.id).codes == {"newer-format"}
