"""Accuracy on a table of texts, beside scikit-learn's with a vocabulary learned from the private rows.

python benchmarks/free_text.py TABLE TEXT_COLUMN LABEL_COLUMN [WIDTH or ENCODER]...
"""

import sys

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import privfed
from privfed.data.source import Texts
from privfed.experiment.planning import load_dataset


def main(path: str, text: str, label: str, *front_ends: str) -> None:
    keys = {"data": path, "free_text": text, "label_column": label, "header": not text.isdigit()}
    study = privfed.Study(**keys)
    dataset, (column,) = load_dataset(study), [own for own in study.read().features if isinstance(own, Texts)]
    texts, private, test = np.array(column.values, object)[column.codes], dataset.splits.private, dataset.splits.test
    usual = make_pipeline(TfidfVectorizer(), GridSearchCV(LogisticRegression(max_iter=500), {"C": [1, 10, 100]}, cv=3))
    usual.fit(texts[private], dataset.y[private])
    print(f"commonest class {np.bincount(dataset.y[test]).max() / len(test):.3f}")
    print(f"scikit-learn {usual.score(texts[test], dataset.y[test]):.3f}")
    for name in front_ends or ["2048"]:
        front_end = {"front_end_size": int(name)} if name.isdigit() else {"front_end": name}
        for model in ("linear", "mlp"):
            plain = {"methods": "fedavg", "privacy": ["none", "record"], "attacks": "none", "audit": False}
            cells = privfed.run(privfed.Study(**keys, **front_end, **plain, model=model, epsilons=3), workers=1).cells
            found = {level: [cell.accuracy for cell in cells if cell.privacy == level] for level in plain["privacy"]}
            print(name, model, *(f"{level} {np.mean(own):.3f}" for level, own in found.items()), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
