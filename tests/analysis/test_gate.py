import pytest

from crossprof.model.config import Compare
from crossprof.model.manifest import BoardRecord
from support.experiments import compared, measure, profiled, row
from support.summaries import runs


def program(blur=100, edges=2, tiny=0.5, copy=2, stage=2, call=2):
    kernels = [row("blur()", blur), row("edges()", edges), row("tiny()", tiny)]
    return [*kernels, row("HtoD", copy, "memcpy"), row("stage", stage, "nvtx"), row("cudaFree", call, "api")]


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({}, 0),
        ({"blur": 30}, 0),
        ({"edges": 3}, 3),
        ({"copy": 3}, 3),
        ({"stage": 3}, 3),
        ({"tiny": 0.8}, 0),
        ({"tiny": 2}, 3),
        ({"call": 20}, 0),
    ],
)
def test_the_rows_that_count(store, change, status):
    result = profiled(store, {"a": program(), "b": program(**change)}, gate=True)
    assert (result.status, result.codes) == (status, {"regression"} if status else set())
    assert ("The gate failed: a regression" if status else "The gate passed") in result.words
    assert compared(store, "latest", gate=True).status == status
    assert compared(store, "latest").status == 0


def test_a_new_kernel_or_a_slower_host_fails_through_the_totals(store):
    result = profiled(store, {"a": program(), "b": [*program(), row("new()", 20)]}, gate=True)
    assert result.status == 3 and "GPU busy +" in result.message("regression")
    result = profiled(store, {"a": program(), "b": program()}, shape={"b": {"host_ms": 80}}, gate=True)
    assert result.status == 3 and "wall time +" in result.message("regression")


def test_an_ignored_row_keeps_its_verdict_and_passes(store):
    result = profiled(
        store, {"a": program(), "b": program(copy=3)}, gate=True, compare=Compare(ignore=["H*"])
    )
    assert (result.status, result.verdicts["HtoD"]) == (0, "slower")


def test_inconclusive_passes_with_a_warning(store):
    result = profiled(store, {"a": program(), "b": program()}, gate=True, noise=0.1)
    assert result.status == 0 and "inconclusive" in result.codes


@pytest.mark.parametrize(
    ("builds", "fields", "status"),
    [
        ("a", {}, 7),
        ("ab", {"rounds": 1}, 7),
        ("ab", {"rounds": 2, "dropped": [1, 2]}, 7),
        ("ab", {"status": {"b": "run-failed"}}, 7),
        ("abc", {"status": {"a": "build-failed"}}, 5),
    ],
)
def test_nothing_tested_is_no_pass(store, builds, fields, status):
    result = profiled(store, dict.fromkeys(builds, program()), gate=True, **fields)
    assert result.status == status and "nothing-tested" in result.codes


@pytest.mark.parametrize(
    "fault",
    [{"rounds": 1}, {"machine_id": "another"}, {"profiler": "nvprof"}],
    ids=["one run", "another board", "another profiler"],
)
def test_one_untested_candidate_among_tested_ones_is_no_pass(store, fault):
    for label, rows in (("base", program()), ("fine", program()), ("slow", program(blur=150))):
        measure(store, {"a": rows}, label=label, rounds=3)
    board = BoardRecord(**{"host": "orin", "machine_id": "orin", "profiler": "nsys", **fault})
    odd = measure(store, {"a": program()}, label="odd", rounds=fault.get("rounds", 3))
    odd.update(lambda manifest: manifest.model_copy(update={"boards": {"orin": board}}))
    result = compared(store, "base", "fine", "odd", gate=True)
    assert result.status == 7 and "odd could not be tested" in result.message("nothing-tested")
    assert "<error" in result.view("junit")
    assert compared(store, "base", "fine", gate=True).status == 0
    assert compared(store, "base", "slow", "odd", gate=True).status == 3


def test_rows_that_cannot_fail_the_gate_do_not_blind_it(store, tmp_path):
    tiny = {f"tiny{number}": 0.001 for number in range(400)}
    for name, slowdown in (("a", 1), ("b", 1.07)):
        runs(tmp_path / name, [{"blur": ms * slowdown, **tiny} for ms in (98, 102, 99, 101)], noise=0)
    assert compared(store, "a", "b", gate=True).status == 3


@pytest.mark.parametrize(
    ("frames", "host_ms", "verdict"),
    [
        pytest.param(10, 50, "inconclusive", id="a shorter run"),
        pytest.param(100, 100, "slower", id="as many frames"),
        pytest.param(50, 100, "slower", id="as long a run"),
    ],
)
def test_wall_time_per_frame_is_judged_only_between_like_runs(store, frames, host_ms, verdict):
    builds = {name: [row("blur()", count, count=count)] for name, count in (("a", 100), ("b", frames))}
    measure(store, builds, shape={"b": {"host_ms": host_ms}})
    result = compared(store, "latest", per="blur", gate=True)
    assert (result.verdicts["wall time"], result.status) == (verdict, 3 if verdict == "slower" else 0)


def test_a_regression_outranks_a_broken_build(store):
    builds = {"a": program(), "b": program(edges=3), "c": []}
    assert profiled(store, builds, gate=True, status={"c": "build-failed"}).status == 3


WORK = [row("blur()", 40, count=100), row("edges()", 10, count=100)]


@pytest.mark.parametrize(
    ("after", "host_ms", "vanished"),
    [
        pytest.param([WORK[1]], 90, True, id="a kernel fell back to the CPU"),
        pytest.param([], 100, True, id="all fell back"),
        pytest.param([row("blur()", 0.4, count=1), WORK[1]], 89.6, True, id="it fell back after a launch"),
        pytest.param([WORK[1]], 50, False, id="the work was needless"),
        pytest.param([row("blur()", 4, count=100), WORK[1]], 86, False, id="a kernel got faster"),
        pytest.param([row("blur()", 4, count=1), WORK[1]], 86, False, id="launches were batched"),
        pytest.param([row("fused()", 10)], 90, False, id="kernels were fused"),
    ],
)
def test_vanished_gpu_work_is_no_gain(store, after, host_ms, vanished):
    measure(store, {"a": WORK, "b": after}, shape={"b": {"host_ms": host_ms}})
    result = compared(store, "latest", gate=True)
    assert (result.status, "gpu-work-vanished" in result.codes) == (7 if vanished else 0, vanished)
    assert ("faster" in result.verdicts.values()) != vanished


def test_doing_without_copies_is_no_fallback(store):
    builds = {"a": [*WORK, row("HtoD", 200, "memcpy")], "b": WORK}
    assert profiled(store, builds, shape={"b": {"host_ms": 250}}, gate=True).status == 0


@pytest.mark.parametrize(
    ("again", "status", "codes"),
    [
        ({"edges": 3}, 3, {"regression", "regression-confirmed"}),
        ({}, 0, {"regression-unconfirmed"}),
        ({"copy": 3}, 0, {"regression-unconfirmed"}),
        ({"edges": 3, "copy": 3}, 3, {"regression", "regression-confirmed", "regression-unconfirmed"}),
    ],
)
def test_a_repeat_confirms_only_the_same_row(store, again, status, codes):
    suspect = measure(store, {"a": program(), "b": program(edges=3)}).heading.id
    result = profiled(store, {"a": program(), "b": program(**again)}, gate=True, confirms=suspect)
    assert (result.status, result.codes) == (status, codes)
    assert "HtoD" not in result.message("regression")
    assert result.view("junit").count("<failure") == (status == 3)
    assert compared(store, "latest", gate=True).status == status


def test_a_repeat_confirms_only_on_the_same_board(store):
    builds = {"a": program(), "b": program(edges=3)}
    suspect = measure(store, builds, boards=["nano"]).heading.id
    assert profiled(store, builds, gate=True, confirms=suspect).status == 0
