"""A made-up table whose private rows can be marked, and a quick way to train on it."""

import numpy as np
import pandas as pd

import privfed

QUICK = {"model": "linear", "settings": {"rounds": 8}}


def visits(count=600, seed=0):
    generator = np.random.default_rng(seed)
    age, ward = generator.integers(20, 90, count), generator.choice(["east", "west"], count)
    outcome = np.where(age + 20 * (ward == "east") > 70, "ill", "well")
    return pd.DataFrame({"age": age.astype(float), "ward": ward, "outcome": outcome})


def trained(folder, data=None, **fields):
    usual = {"data": visits() if data is None else data, "label_column": "outcome", **QUICK}
    return privfed.train(privfed.Study(**{**usual, **fields}), folder)


def content(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*")}
