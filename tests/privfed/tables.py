"""A small made-up table with numbers, text, missing values and a site for each row."""

import numpy as np


def patients(count=300):
    generator = np.random.default_rng(0)
    rows = [["age", "dose", "région", "site", "outcome"]]
    for index in range(count):
        age, dose = int(generator.integers(18, 90)), round(float(generator.lognormal(7, 0.5)), 2)
        region = str(generator.choice(["north", "south, coast", "île"]))
        ill = age + 30 * (region == "north") + generator.normal(0, 4) > 64
        rows.append([str(age), "" if index % 7 == 3 else str(dose), region, "ABC"[index % 3], "ill" if ill else "well"])
    return rows


def as_text(rows, separator=","):
    return "".join(separator.join(f'"{cell}"' if separator in cell else cell for cell in row) + "\n" for row in rows)


def write(folder, rows=None):
    path = folder / "patients.csv"
    path.write_text(as_text(rows or patients()), encoding="utf-8")
    return path


def survey(count=400, answers=6):
    """A number, and answers that tell nothing of each other or of the outcome."""
    generator = np.random.default_rng(1)
    rows = [["age", *(f"answer {index}" for index in range(answers)), "outcome"]]
    for _ in range(count):
        chosen = generator.choice(["red", "green", "blue", "grey", "pink"], answers).tolist()
        rows.append([str(generator.integers(18, 90)), *chosen, str(generator.choice(["ill", "well"]))])
    return rows
