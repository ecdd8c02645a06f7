"""What an encoding keeps of public rows that were cut from the user's own file, and what counts as prose."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest

import privfed
from privfed.data.preprocessing import Preprocessing
from privfed.experiment.planning import load_dataset
from privfed.study.withholding import without_private_names

ROWS = np.arange(600)
WORDS = ("late", "parcel", "broken", "refund", "driver", "wet", "again", "twice")
SENTENCES = [" ".join(words) for words in itertools.permutations(WORDS, 5)]


def study_of(columns, /, **fields):
    usual = {"x": np.random.default_rng(0).normal(size=len(ROWS)), "y": ROWS % 2}
    return privfed.Study(data=pd.DataFrame(usual | columns), label_column="y", **fields)


def encoding_of(name, columns, /, **fields):
    dataset = load_dataset(study_of(columns, **fields))
    return next(column for column in dataset.encoding.columns if column.name == name), dataset


@pytest.fixture(scope="module")
def public():
    return load_dataset(study_of({})).splits.public


def test_a_category_is_kept_only_if_five_public_rows_have_it_or_it_is_public_anyway(public):
    surname = np.where(ROWS % 3, "smith", "jones").astype(object)
    surname[np.setdiff1d(ROWS, public)[:50]] = "okafor"  # private rows must not count
    surname[public[:4]], surname[public[4:9]], surname[public[9]] = "okafor", "lindqvist", "quux"
    encoding, dataset = encoding_of("surname", {"surname": surname})
    assert encoding.vocabulary == ("jones", "lindqvist", "smith")
    assert "quux" not in json.dumps(Preprocessing.of(dataset).to_json())
    assert "In 'surname', values of fewer than 5 persons" in dataset.notes[-1]
    assert encoding_of("surname", {"surname": surname}, columns={"surname": ["quux"]})[0].vocabulary == ("quux",)
    given = study_of({"surname": surname}).data.value.iloc[public]
    assert "quux" in encoding_of("surname", {"surname": surname}, public_data=given)[0].vocabulary


def test_one_persons_many_rows_count_once():
    columns = {"who": [f"p{row // 6}" for row in ROWS], "street": [f"road {chr(97 + row // 24)}" for row in ROWS]}
    assert encoding_of("street", columns, person_column="who")[0].vocabulary == ()


@pytest.mark.parametrize("usual", [np.nan, 0, 7])
def test_the_scaling_does_not_give_away_a_number_that_few_have(public, usual):
    scalings = set()
    for secret in (4242.42, 9001.5):
        payout = np.full(len(ROWS), usual, dtype=float)
        payout[public[:2]] = secret, secret - 9
        encoding, _ = encoding_of("payout", {"payout": payout})
        scalings.add((encoding.centre, encoding.scale))
    assert scalings == {(np.nan_to_num(usual), 10_000)}


def test_hashed_text_keeps_no_trace_of_a_rare_word(public):
    texts = np.full(len(ROWS), "seen", dtype=object)
    usual, _ = encoding_of("note", {"note": texts}, free_text="note")
    texts[public[:4]] = "seen Okafor"
    marked, _ = encoding_of("note", {"note": texts}, free_text="note")
    assert marked.weights == usual.weights
    assert np.flatnonzero(marked.centre).tolist() == np.flatnonzero(usual.centre).tolist() != []


def test_a_study_numbers_the_classes_and_groups_of_a_few():
    columns = {"y": np.where(ROWS < 4, "kuru", np.where(ROWS % 2, "flu", "cold"))}
    study = study_of(columns | {"town": np.where(ROWS > 596, "Zennor", "York")}, group_columns="town")
    dataset = without_private_names(load_dataset(study), study)
    assert (dataset.classes, dataset.groups[0].names) == (("cold", "flu", "(withheld 1)"), ("York", "(withheld 1)"))


@pytest.mark.parametrize(
    ("values", "fields", "is_left_out", "has_hint"),
    [
        ([SENTENCES[row // 2] for row in ROWS], {}, True, True),
        ([SENTENCES[row] if row % 3 == 0 else "no comment" for row in ROWS], {}, True, True),
        ([f"荷物がまだ届いていません{chr(0x4E00 + row // 2)}" for row in ROWS], {}, True, True),
        ([SENTENCES[row % 30] for row in ROWS], {}, False, True),
        ([SENTENCES[row % 6] for row in ROWS], {}, False, False),
        ([f"{WORDS[row % 8]} {chr(97 + row % 25)}" for row in ROWS], {}, False, False),
        ([SENTENCES[row // 2] for row in ROWS], {"text_columns": "said"}, False, False),
    ],
)
def test_prose_is_left_out_with_a_hint_and_long_categories_are_not(values, fields, is_left_out, has_hint):
    source = study_of({"said": values}, **fields).read()
    assert ("said" in source.left_out, "--free-text" in " ".join(source.notes)) == (is_left_out, has_hint)


@pytest.mark.parametrize(("person_of_row", "has_note"), [(ROWS // 2, False), (ROWS % 300, True)])
def test_a_person_column_that_was_given_is_not_advised(person_of_row, has_note):
    columns = {"x": np.sqrt(ROWS // 2), "z": np.sin(ROWS // 2), "y": ROWS // 2 % 2, "order_id": ROWS // 2 * 7}
    columns["who"] = [f"p{person}" for person in person_of_row]
    notes = " ".join(study_of(columns, person_column="who").read().notes)
    assert "--person-column" not in notes
    assert ("repeat another person's row" in notes) == has_note
    del columns["who"]
    assert " ".join(study_of(columns).read().notes).count("--person-column") == 2
