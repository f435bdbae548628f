"""How often are the verdicts wrong, and how soon do they come? This is a seeded simulation.

Two builds of 50 kernels take turns, and their total is tested too. Half of the variance between runs is
shared by all the kernels of a run, and the board drifts by up to 10% in ten rounds. A spike makes a whole run
1.15 to 4 times as long. All the trials go at once through the array functions behind `compare` and
`--rounds auto`. The peer is the usual way: ten rounds and a t test for each kernel, uncorrected.
"""

import sys
from dataclasses import dataclass
from math import log, log1p

import numpy as np
from scipy.stats import ttest_ind

from crossprof.analysis import sequential
from crossprof.analysis.statistical_test import holm, paired_without_spikes, weights
from crossprof.analysis.verdicts import FINEST_SPREAD
from crossprof.model.config import Compare, Profile

KERNELS, ROUNDS, DRIFT, SPIKES, TRIALS, SEED = 50, 10, 0.10, 0.05, 2000, 1
MAX_ROUNDS = Profile().max_rounds
LIMIT = log1p(Compare().threshold / 100)


@dataclass(frozen=True)
class Case:
    noise: float
    slowdown: float = 0  # of the second build's first kernel
    spikes: bool = False
    auto: bool = False
    tiny: int = 0  # This many kernels are too small to fail the gate.

    @property
    def gated(self):
        return np.array([True] * (KERNELS - self.tiny) + [False] * self.tiny + [True])


def simulate(case, trials, seed=SEED):
    """Return times by build, trial, row and round. The last row is the total."""
    rng = np.random.default_rng(seed)
    rounds = MAX_ROUNDS if case.auto else ROUNDS
    second_leads = (rng.integers(2, size=(trials, 1, rounds // 2)).repeat(2, axis=-1) + np.arange(rounds)) % 2
    places = 2 * np.arange(rounds) + np.stack([second_leads, 1 - second_leads])
    drift = 1 + rng.uniform(0, DRIFT, (trials, 1, 1)) * places / (2 * ROUNDS - 1)
    shared, own = rng.normal(size=places.shape), rng.normal(size=(2, trials, KERNELS, rounds))
    times = rng.uniform(1e6, 2e6, (trials, KERNELS, 1)) * drift * np.exp(case.noise * (shared + own) / 2**0.5)
    if case.spikes:
        sizes = np.exp(rng.uniform(log(1.15), log(4), places.shape))
        times *= np.where(rng.random(places.shape) < SPIKES, sizes, 1)
    times[1, :, 0] *= 1 + case.slowdown
    times[:, :, KERNELS - case.tiny :] /= 1000
    return np.concatenate([times, times.sum(axis=2, keepdims=True)], axis=2)


def judge(case, times):
    """Return each trial's rounds, and its rows' verdicts: 1 for slower, -1 for faster, and otherwise 0."""
    logs, (_, trials, rows, last) = np.log(times), times.shape
    shares = np.array(weights(case.gated.tolist()))
    rounds, verdicts, running = np.zeros(trials, int), np.zeros((trials, rows)), np.arange(trials)
    for done in range(sequential.FIRST_LOOK if case.auto else last, last + 1):
        before, after = logs[:, running, :, :done]
        estimates = paired_without_spikes(before, after, FINEST_SPREAD)
        p = holm(estimates.p / (sequential.share(done, last) if case.auto else 1), shares)
        tests = shares.sum() / shares
        look = sequential.look(estimates, p, limit=LIMIT, tests=tests, rounds=done, max_rounds=last)
        rounds[running], verdicts[running] = done, look.changed * np.sign(estimates.mean)
        running = running[(look.open & case.gated).any(axis=-1)]
        if not running.size:
            break
    return rounds, verdicts


def measure(case, trials=TRIALS):
    """Return how often the slowdown is found or, with none, any verdict is false.

    That comes for crossprof and for the peer, and is followed by crossprof's median of rounds.
    """
    times = simulate(case, trials)
    rounds, verdicts = judge(case, times)
    flagged = ttest_ind(*times[:, :, :KERNELS, :ROUNDS], axis=-1).pvalue < 0.05
    if case.slowdown:
        return np.mean(verdicts[:, 0] > 0), flagged[:, 0].mean(), np.median(rounds)
    return verdicts.any(axis=-1).mean(), flagged.any(axis=-1).mean(), np.median(rounds)


def aims():
    """Yield each case, with the least and the most that its rate may be, and the most rounds."""
    for auto in (False, True):
        for spikes in (False, True):
            for noise in (0.005, 0.01, 0.03, 0.05):
                is_quiet = auto and noise == 0.005 and not spikes
                yield Case(noise, spikes=spikes, auto=auto), 0, 0.05, 6 if is_quiet else MAX_ROUNDS
        yield Case(0.05, auto=auto, tiny=45), 0, 0.05, MAX_ROUNDS
        yield Case(0.01, 0.05, auto=auto), 0.95, 1, MAX_ROUNDS
        yield Case(0.01, 0.05, spikes=True, auto=auto), 0.95, 1, MAX_ROUNDS
        yield Case(0.03, 0.05, auto=auto), 0.9 if auto else 0, 1, MAX_ROUNDS
    yield Case(0.005, 0.10, auto=True), 0.95, 1, 6


def main():
    met = True
    print(f"{f'{TRIALS} trials each':64}crossprof  plain t tests  median rounds")
    for case, least, most, most_rounds in aims():
        ours, peers, rounds = measure(case)
        what = f"{'auto' if case.auto else ROUNDS}, {case.noise:.1%} noise"
        what += ", spikes" if case.spikes else f", {case.tiny} tiny" if case.tiny else ""
        what += f": a lone {case.slowdown:.0%} slowdown found" if case.slowdown else ": any false verdict"
        reached = least <= ours <= most and rounds <= most_rounds
        print(f"{what:64}{ours:9.1%}{peers:15.1%}{rounds:15g}{'' if reached else '  MISSED'}", flush=True)
        met &= reached
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
