"""How often are the verdicts wrong? A seeded simulation, through crossprof's own comparison.

Two builds of 50 kernels take turns for 10 rounds. Half of the variance between runs is shared by all the
kernels of a run, and the board drifts by up to 10% over the experiment. The peer is the usual way: a
t test for each kernel, uncorrected, on the same runs. In one case most kernels are tiny, so that they
cannot fail the gate and get a smaller share of the 5%.
"""

import sys
from datetime import UTC, datetime

import numpy as np
import polars as pl
from scipy.stats import ttest_ind

from crossprof.analysis.pairs import Pair
from crossprof.analysis.samples import Sample
from crossprof.analysis.verdicts import compare
from crossprof.model.config import Compare
from crossprof.model.manifest import Manifest
from crossprof.model.table import GPU_BUSY, run_table

KERNELS, ROUNDS, DRIFT, TRIALS, SEED = 50, 10, 0.10, 2000, 1
NAMES = [f"kernel{number}" for number in range(KERNELS)]
EXPERIMENT = Manifest(
    id="simulated",
    created=datetime.now(UTC),
    version="",
    command="profile",
    seed=SEED,
    planned_rounds=ROUNDS,
    program=(),
    boards={},
    builds={},
    cells=(),
)
BLANK = run_table(
    {"kind": "kernel" if name in NAMES else "total", "name": name, "count": 1}
    for _ in range(ROUNDS)
    for name in (*NAMES, GPU_BUSY)
).with_columns(round=np.repeat(np.arange(ROUNDS), KERNELS + 1))


def simulate(rng, noise, slowdown, tiny):
    """Times by build, round and kernel. The slowdown is of the second build's first kernel."""
    second_leads = rng.permutation(np.arange(ROUNDS) % 2)
    places = 2 * np.arange(ROUNDS) + np.stack([second_leads, 1 - second_leads])
    drift = 1 + rng.uniform(0, DRIFT) * places / (2 * ROUNDS - 1)
    shared, own = rng.normal(size=(2, ROUNDS, 1)), rng.normal(size=(2, ROUNDS, KERNELS))
    times = rng.uniform(1e6, 2e6, KERNELS) * drift[..., None] * np.exp(noise * (shared + own) / np.sqrt(2))
    times[1, :, 0] *= 1 + slowdown
    times[..., KERNELS - tiny :] /= 1000
    return times


def verdicts(times):
    def sample(label, runs):
        with_total = np.column_stack([runs, runs.sum(axis=1)])
        return Sample(label, BLANK.with_columns(total_ns=pl.Series(with_total.ravel())), manifest=EXPERIMENT)

    (comparison,) = compare([Pair(sample("a", times[0]), sample("b", times[1]))], Compare())
    return {change.key[1]: change.verdict for change in comparison.changes}


def rates(noise, slowdown=0.0, tiny=0, trials=TRIALS):
    """For crossprof and the peer: how often the slowdown is found or, with none, any verdict is false."""
    rng = np.random.default_rng(SEED)
    ours = peers = 0
    for _ in range(trials):
        times = simulate(rng, noise, slowdown, tiny)
        found, flagged = verdicts(times), ttest_ind(times[0], times[1]).pvalue < 0.05
        ours += found[NAMES[0]] == "slower" if slowdown else bool({"slower", "faster"} & {*found.values()})
        peers += flagged[0] if slowdown else flagged.any()
    return ours / trials, peers / trials


def main():
    met = True
    print(f"{TRIALS} trials each{'':38}crossprof  plain t tests")
    for noise, slowdown, tiny in ((0.01, 0, 0), (0.03, 0, 0), (0.05, 0, 0), (0.05, 0, 45), (0.01, 0.05, 0)):
        ours, peers = rates(noise, slowdown, tiny)
        what = "a lone 5% slowdown found (at least 95%)" if slowdown else "any false verdict (at most 5%)"
        what += f", {tiny} tiny" if tiny else ""
        print(f"{noise:.0%} noise, {what:44}{ours:9.1%}{peers:15.1%}", flush=True)
        met &= ours >= 0.95 if slowdown else ours <= 0.05
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
