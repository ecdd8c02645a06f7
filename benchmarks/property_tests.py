"""What `assert_private` finds in textbook mechanisms, and in OpenDP's and diffprivlib's. Times are CPU seconds."""

import argparse
import importlib
import importlib.util
import runpy
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

from accounting.testing import assert_private

RUNS = 20_000
SCORES = ([1.0, 1.0, 1.0, 1.0, 0.0], [0.0, 0.0, 0.0, 0.0, 1.0])


def report(name, mechanism, pair, epsilon, delta=0.0, **options):
    start = time.process_time()
    try:
        assert_private(mechanism, pair, epsilon, delta, **options)
        outcome = "not refuted"
    except AssertionError as failure:
        outcome = " ".join(line.strip() for line in str(failure).splitlines()[:2])
    print(f"{name:<50} ε = {epsilon:<5.3g} {time.process_time() - start:5.1f} s  {outcome}", flush=True)


def textbook():
    forms = runpy.run_path(str(Path(__file__).parents[1] / "examples/discrete_mechanisms.py"))
    for name, (mechanism, delta) in {**forms["WRONG"], **forms["CORRECT"]}.items():
        report(name, mechanism, None, 1, delta)


def rare_event():
    """How often a leak through an event of 1 in 380 is found on its pair, and how often the correct twin fails."""
    forms = runpy.run_path(str(Path(__file__).parents[1] / "examples/discrete_mechanisms.py"))
    first = np.r_[np.ones(7), np.zeros(3)]
    for name, query_scale, seeds in (("noise for one", 4, 10), ("noise for three", 12, 3)):
        for seed in range(seeds):
            mechanism = partial(
                forms["sparse_vector"], rng=np.random.default_rng(seed), cutoff=3, query_scale=query_scale
            )
            report(
                f"three answers, {name}, seed {seed}", lambda data, rng, run=mechanism: run(data), (first, 1 - first), 1
            )


def true_and_understated(name, call, pair, epsilon, delta=0.0):
    for claimed in (epsilon, epsilon / 3):
        report(name, lambda data, rng: call(data), pair, claimed, delta, runs=RUNS)


def opendp():
    import opendp.prelude as dp

    dp.enable_features("contrib")
    real, whole = dp.atom_domain(T=float, nan=False), dp.atom_domain(T=int)
    on_real = real, dp.absolute_distance(T=float)
    laplace = dp.m.make_laplace(*on_real, 1.0)
    true_and_understated("Laplace", laplace, (0.0, 1.0), laplace.map(1.0))
    report("Laplace, last bits", lambda value, rng: laplace(value), (0.0, 1.0), 1, runs=RUNS, floating_point=True)
    geometric = dp.m.make_geometric(whole, dp.absolute_distance(T=int), 1.0)
    true_and_understated("geometric", geometric, (0, 1), geometric.map(1))
    gaussian = dp.c.make_fix_delta(dp.c.make_zCDP_to_approxDP(dp.m.make_gaussian(*on_real, 1.5)), 0.01)
    true_and_understated("Gaussian", gaussian, (0.0, 1.0), *gaussian.map(1.0))
    response = dp.m.make_randomized_response(["a", "b", "c"], 0.6)
    true_and_understated("randomised response", response, ("a", "b"), response.map(1))
    best = dp.m.make_noisy_max(dp.vector_domain(real), dp.linf_distance(T=float), dp.max_divergence(), 2.0)
    true_and_understated("noisy max", best, SCORES, best.map(1.0))
    counts = dp.t.make_count_by(dp.vector_domain(dp.atom_domain(T=str)), dp.symmetric_distance())
    histogram = counts >> dp.m.then_laplace_threshold(scale=1.0, threshold=6)
    true_and_understated("thresholded histogram", histogram, (["a"] * 6, ["a"] * 7), *histogram.map(1))
    new_key = ["b"], ["b", "a"]
    report("thresholded histogram, a new key", lambda rows, rng: histogram(rows), new_key, *histogram.map(1), runs=RUNS)


def diffprivlib():
    # Version 0.6.6 imports its models first, and they fail with scikit-learn 1.9. The mechanisms need none of them.
    sys.modules["diffprivlib"] = importlib.util.module_from_spec(importlib.util.find_spec("diffprivlib"))
    library = importlib.import_module("diffprivlib.mechanisms")
    usual = {"epsilon": 1, "sensitivity": 1}
    for name in ("Laplace", "Geometric", "Staircase"):
        true_and_understated(name, getattr(library, name)(**usual).randomise, (0, 1), 1)
    laplace = library.Laplace(**usual)
    report("Laplace, last bits", lambda value, rng: laplace.randomise(value), (0.0, 1.0), 1, floating_point=True)
    true_and_understated("GaussianAnalytic", library.GaussianAnalytic(**usual, delta=0.01).randomise, (0, 1), 1, 0.01)
    true_and_understated("Binary", library.Binary(epsilon=1, value0="no", value1="yes").randomise, ("no", "yes"), 1)
    for kind in (library.Exponential, library.PermuteAndFlip):
        true_and_understated(
            kind.__name__, lambda scores, kind=kind: kind(**usual, utility=list(scores)).randomise(), SCORES, 1
        )


if __name__ == "__main__":
    groups = {group.__name__: group for group in (textbook, rare_event, opendp, diffprivlib)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="+", choices=groups)
    for name in parser.parse_args().groups:
        groups[name]()
