"""A run that lacks a row spent no time in it."""

import pytest

from support.experiments import MS, compared, history_of, measure, row, summarized
from support.summaries import runs

BLUR = row("blur()", 100)


def retrying(ms, times, of=10):
    return [{"blur": 100, "retry": ms}] * times + [{"blur": 100}] * (of - times)


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [((30, 10), (36, 1), "faster"), ((5, 1), (5, 10), "slower"), ((5, 5), (5, 6), "inconclusive")],
)
def test_files(store, tmp_path, before, after, verdict):
    runs(tmp_path / "a", retrying(*before))
    runs(tmp_path / "b", retrying(*after))
    result = compared(store, "a", "b", gate=True)
    retry = result.change("retry")
    means = [ms * times / 10 * MS for ms, times in (before, after)]
    assert (retry["verdict"], result.status) == (verdict, 3 if verdict == "slower" else 0)
    assert [retry["baseline_ns"], retry["candidate_ns"]] == pytest.approx(means, rel=0.01)
    assert "0 in " in result.words and "retry" in result.view("html")
    assert compared(store, "a", "b", per="call").change("retry")["candidate_ns"] == pytest.approx(
        after[0] * MS / 10, rel=0.01
    )


def test_interleaved_rounds_keep_the_rounds_that_lack_the_row(store):
    odd = {("b", 3): [BLUR, row("retry()", 36)]}
    measure(store, {"a": [BLUR, row("retry()", 30)], "b": [BLUR]}, odd=odd, rounds=10)
    retry = compared(store, "latest").change("retry()")
    assert (retry["verdict"], retry["ratio"]) == ("faster", pytest.approx(0.12, rel=0.02))
    assert retry["ci_low"] < retry["ratio"] < retry["ci_high"] < 1


@pytest.mark.parametrize(("order", "verdict", "status"), [("ab", "slower", 3), ("ba", "faster", 0)])
def test_a_row_that_took_no_time_on_one_side(store, tmp_path, order, verdict, status):
    runs(tmp_path / "a", [{"blur": 100, "nop": 0, "idle": 0}] * 4)
    runs(tmp_path / "b", [{"blur": 100, "nop": 2, "idle": 0}] * 4)
    result = compared(store, *order, gate=True)
    assert (result.verdicts["nop"], result.change("nop")["ratio"], result.status) == (verdict, None, status)
    assert all("nop" in text for text in (result.words, result.view("html"), result.view("junit")))
    assert "nop" in compared(store, *(f"{name}/run1.csv" for name in order)).words


def test_summaries_and_history_give_the_mean_over_every_run(store):
    for _ in range(2):
        measure(store, {"a": [BLUR]}, odd={("a", 2): [BLUR, row("retry()", 20)]}, rounds=4, noise=0)
    retry = summarized(store, "latest").change("retry()")
    assert (retry["total_ns"], retry["count"], retry["spread"]) == pytest.approx((5 * MS, 2.5, 2))
    (track,) = history_of(store, row=["retry"]).json["trends"]
    assert track["rows"][0]["values"] == pytest.approx([5 * MS] * 2)
