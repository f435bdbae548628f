"""`profile` from start to end, with this machine as the board."""

from support.lab import statuses


def test_builds_alternate_and_a_slower_one_fails_the_gate(local):
    ran = local.profile("--args", "fast", "--args", "slow", "--rounds", "4", "--gate")
    assert (ran.status, statuses(ran)) == (3, ["ok", "ok"]), ran
    verdicts = {row["name"]: row["verdict"] for row in ran.json["comparison"] if row["kind"] == "kernel"}
    assert verdicts == {"blur": "slower", "sobel": "same"}
    rounds = list(zip(local.runs()[2::2], local.runs()[3::2], strict=True))
    assert sorted(rounds) == [("fast", "slow")] * 2 + [("slow", "fast")] * 2
