"""The board's cache, as `profile` and `clean` use it."""


def test_each_run_gets_a_whole_engine_made_from_its_own_model_and_environment(local):
    make = '#!/bin/sh\necho made >>"$1"; echo "$(cat net) $MODE" >engine\n'
    prepare = {"run": ["./make.sh", str(local.notes / "made")], "inputs": ["net"], "outputs": ["engine"]}
    local.write({"net": "weights", "make.sh": make})
    local.configure(app={"files": ["net", "make.sh"], "prepare": prepare}, profile={"rounds": 1})
    local.program('echo "$MODE: $(cat engine)" >>"$NOTES/seen"; launch fast')

    def profile():
        ran = local.profile("--env", "MODE=a,b")
        assert ran.status == 0, ran
        assert set(local.noted("seen")) == {"a: weights a", "b: weights b"}
        return "sending" in ran.stderr, len(local.noted("made"))

    assert profile() == (True, 2)
    assert profile() == (False, 2)
    for path in local.workdir.glob("crossprof/store/contents/*"):
        path.write_bytes(bytes(path.stat().st_size))
    assert profile() == (True, 4)

    assert local.run("clean").status == 0
    assert not list(local.workdir.glob("crossprof/store"))
