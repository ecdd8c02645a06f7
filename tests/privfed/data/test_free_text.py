import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from privfed.data import sentences
from privfed.errors import InputError
from privfed.experiment.planning import load_dataset
from privfed.study.study import Study

WORDS = ["pain", "rest", "night", "cough", "mild", "chest", "sleep", "since", "fever", "calm"]


def notes(rows=200, seed=0):
    generator = np.random.default_rng(seed)
    texts = [" ".join([*generator.choice(WORDS[:8], 6), WORDS[8 + row % 2]]) for row in range(rows)]
    return pd.DataFrame({"note": texts, "label": np.arange(rows) % 2})


def load(frame, **keys):
    return load_dataset(Study(data=frame, **{"free_text": "note", **keys}))


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    from transformers import BertConfig, BertModel, BertTokenizerFast

    folder = tmp_path_factory.mktemp("sentences")
    (folder / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]))
    BertTokenizerFast.from_pretrained(folder).save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    BertModel(BertConfig(vocab_size=15, max_position_embeddings=32, **sizes)).save_pretrained(folder)
    return str(folder)


def test_a_word_that_tells_the_class_can_be_learned():
    dataset = load(notes(), front_end_size=256)
    x, y, splits = dataset.x, dataset.y, dataset.splits
    assert x.shape == (200, 256)
    assert LogisticRegression().fit(x[splits.private], y[splits.private]).score(x[splits.test], y[splits.test]) == 1
    assert dataset.encoding.agreement_by_column(x[:20], x[:20] + 0.01) == [1]
    assert dataset.encoding.agreement_by_column(x[:20], x[1:21]) == [0]


@pytest.mark.parametrize("is_pretrained", [False, pytest.param(True, marks=pytest.mark.sweep)])
def test_a_texts_inputs_depend_on_no_other_private_row(is_pretrained, request, monkeypatch):
    monkeypatch.setattr(sentences, "_WORTH_KEEPING", 100)
    keys = {"public_data": notes(50, 1), "front_end": request.getfixturevalue("encoder") if is_pretrained else None}
    other = notes(200, 2)
    other.loc[:2, "note"] = [notes().note[0], "night " * 500, None]
    first, second = load(notes(), **keys), load(other, **keys)
    low, high = second.encoding.bounds
    assert first.encoding == second.encoding
    assert first.x[0] == pytest.approx(second.x[0], abs=1e-5)
    assert first.x[3] != pytest.approx(second.x[3], abs=0.01)
    assert ((low - 1e-4 <= second.x) & (second.x <= high + 1e-4)).all()
    assert np.array_equal(load(notes(), **keys).x, first.x)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"free_text": []}, "give --free-text"),
        ({"free_text": "label"}, "another use"),
        ({"free_text": "notes"}, "unknown free_text column"),
    ],
)
def test_refusals_name_the_cause(keys, message):
    with pytest.raises(InputError, match=message):
        load(notes(), **keys)
