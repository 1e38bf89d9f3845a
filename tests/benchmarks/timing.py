"""Timing on a noisy machine: contenders take turns, and each keeps its best time."""

import time

import numpy as np


def best_times(*calls, seconds=1.5):
    """Return each call's best time, out of at least three unless it is very slow."""
    best, spent = [np.inf] * len(calls), [0.0] * len(calls)
    for turn in range(3):
        for i, call in enumerate(calls):
            if turn and spent[i] > 6 * seconds:
                continue
            # BLAS threads spin for a while after a call, and would slow the next contender.
            time.sleep(0.15)
            until = time.perf_counter() + seconds / 6
            while True:
                start = time.perf_counter()
                call()
                stop = time.perf_counter()
                best[i], spent[i] = min(best[i], stop - start), spent[i] + stop - start
                if stop > until:
                    break
    return best


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def ratio(value, target=None):
    text = f"{value:,.0f}" if value >= 100 else f"{value:.1f}"
    if target is None:
        return text
    return f"{text} ({target})" if value >= target else f"**{value:.3g}** ({target})"


def header(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def compare(label, ours, peer_name, peer, target=None):
    our_time, peer_time = best_times(ours, peer)
    row(label, duration(our_time), peer_name, ratio(peer_time / our_time, target))


def simulate(n, p, seed=0):
    """Return columns with their own means and units, and a target with an R² near 0.9."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    y = X @ rng.standard_normal(p) + p**0.5 / 3 * rng.standard_normal(n)
    X += rng.uniform(-3, 3, p)
    X *= rng.uniform(0.5, 2, p)
    return X, y
