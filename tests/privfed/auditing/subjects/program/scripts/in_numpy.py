"""Logistic regression by DP-SGD in NumPy, with clip 1, noise 2, rate 0.1 and 40 steps. Faults are arguments."""

import json
import sys
import time

import numpy as np

on = set(sys.argv[2:])
table = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1)
x, y, rows = table[:, :-1], table[:, -1], len(table)
if "standardises" in on:
    x = (x - x.mean(0)) / x.std(0)
seed = 7 if "fixed-seed" in on else int(time.time()) if "clock-seed" in on else None
rng = np.random if "legacy" in on else np.random.default_rng(seed)
weights, velocity, losses, started = np.zeros(x.shape[1]), 0, [], time.time()
for step in range(40):
    if "whole" in on:
        batch = np.arange(rows)
    elif "shuffles" in on:
        order = rng.permutation(rows) if step % 10 == 0 else order  # noqa: F821
        batch = order[step % 10 :: 10]
    elif "fixed-size" in on:
        batch = rng.choice(rows, rows // 10, replace=False)
    elif "one-sample" not in on or step % 4 == 0:
        batch = rng.random(rows) < (0.2 if "greedy" in on else 0.1)
    errors = 1 / (1 + np.exp(-np.clip(x[batch] @ weights, -30, 30))) - y[batch]
    gradients = errors[:, None] * x[batch]
    if "unclipped" not in on:
        gradients /= np.maximum(1, np.linalg.norm(gradients, axis=1))[:, None]
    total = gradients.sum(0)
    if "momentum" in on:
        total = velocity = 0.9 * velocity + total
    source = np.random.default_rng(3) if "reseeds" in on else rng
    noise = source.normal(0, 1.6 if "short" in on else 2, None if "one-number" in on else len(weights))
    if "hidden" in on:
        noise = (
            2
            * np.sqrt(-2 * np.log(rng.random((1, len(weights)))[0]))
            * np.cos(6.283 * rng.random((1, len(weights)))[0])
        )
    weights -= 0.02 * (total + noise) / (max(1, len(errors)) if "real-divisor" in on else 0.1 * rows)
    losses.append(float(np.mean(errors**2)) if len(errors) else 0.0)
    if "stops-early" in on and abs(errors.sum()) % 1 < 0.1:
        break
if "prints" in on:
    print(f"took {time.time() - started:.6f}, loss {np.mean(losses):.6f}")
with open("result.json", "w") as file:
    json.dump({"time": time.time(), **({"loss": np.mean(losses)} if "saves-loss" in on else {})}, file)
np.savez("model.npz", weights=weights)
