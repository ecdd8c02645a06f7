"""An update leaks with no defence, resists under noise, and is inconclusive wherever the attack was aimed wrongly."""

from functools import partial

import numpy as np
import pytest
import torch

import privfed
from reports import recorded
from reports.summary import sections

from .clients import (
    CANDIDATES,
    SGD,
    WIDTH,
    Client,
    Logarithm,
    Recurrent,
    dropping,
    mlp,
    normed,
    normed_channels,
    one_logit,
    tokens,
    verdict,
)

ADAM = partial(torch.optim.Adam, lr=0.01)


@pytest.mark.parametrize(("noise", "expected"), [(0, "leaks"), (3, "resisted")])
@pytest.mark.parametrize(
    ("setup", "options", "said"),
    [
        pytest.param({}, {}, "1 step of plain SGD", marks=pytest.mark.sweep),
        pytest.param({"make": one_logit}, {}, "Labels {how} from", marks=pytest.mark.sweep),
        ({"make": normed_channels}, {}, "training mode: its buffers moved"),
        pytest.param({"make": normed_channels, "training": False}, {}, "evaluation mode", marks=pytest.mark.sweep),
        pytest.param({"make": Recurrent}, {"steps": 150}, "plain SGD", marks=pytest.mark.sweep),
        pytest.param({"optimizer": partial(SGD, weight_decay=0.5)}, {}, "plain SGD", marks=pytest.mark.sweep),
        pytest.param(
            {"optimizer": partial(SGD, momentum=0.9), "steps": 3},
            {"momentum": 0.9, "local_steps": 3, "learning_rate": 0.1},
            "3 steps of SGD with momentum 0.9",
            marks=pytest.mark.sweep,
        ),
    ],
)
def test_a_record_comes_back_unless_there_is_noise(tmp_path, setup, options, said, noise, expected):
    attacks, notes = Client(tmp_path, **setup).noised(noise).attacked(**options)
    assert (verdict(attacks["cosine"]), attacks["cosine"].control) == (expected, "passed")
    assert (attacks["cosine"].psnr > 20) == (not noise)
    assert said.format(how="guessed" if noise else "recovered") in notes


def test_the_wrong_mode_of_batch_norm_is_inconclusive(tmp_path):
    attacks, notes = Client(tmp_path, normed, records=3).attacked(batch_norm="eval")
    assert verdict(attacks["cosine"]) == "inconclusive"
    assert "evaluation mode: --batch-norm says so" in notes


@pytest.mark.parametrize("training", [True, False])
def test_without_buffers_the_members_show_the_mode(tmp_path, training):
    client = Client(tmp_path, normed, records=3, training=training)
    for state in (client.before, client.after):
        del state["1.running_mean"], state["1.running_var"], state["1.num_batches_tracked"]
    assert f"{'training' if training else 'evaluation'} mode: the files lack its buffers" in client.attacked(1)[1]


def test_noise_on_buffers_does_not_hide_the_members(tmp_path):
    attacks, notes = Client(tmp_path, normed, records=4).noised(0.003).attacked(steps=1)
    assert attacks["update-cosine"].auc > 0.85
    assert "buffers of '1' are not those of the members" in notes


@pytest.mark.parametrize(
    "optimizer",
    [ADAM, *(pytest.param(own, marks=pytest.mark.sweep) for own in (torch.optim.AdamW, torch.optim.RMSprop))],
)
def test_an_adaptive_step_is_attacked_by_its_signs(tmp_path, optimizer):
    x = torch.randint(2, (CANDIDATES, WIDTH), generator=torch.Generator().manual_seed(0)) * 2.0 - 1
    attacks, notes = Client(tmp_path, optimizer=optimizer, x=x).attacked()
    assert "1 step of Adam" in notes
    assert [verdict(attacks[name]) for name in ("update-cosine", "cosine")] == ["leaks", "leaks"]
    assert "resisted" not in map(verdict, attacks.values())


def test_adam_that_is_given_as_sgd_is_inconclusive(tmp_path):
    attacks, _ = Client(tmp_path, optimizer=ADAM).attacked(optimizer="sgd")
    assert verdict(attacks["analytic"]) == "inconclusive"
    assert "not that training plus noise" in attacks["analytic"].note


def swapped(client):
    client.before, client.after = client.after, client.before


def as_gradient(client):
    client.after = {name: (client.before[name] - own) * 10 for name, own in client.after.items()}


def without_the_record(client):
    client.candidates = {name: client.candidates[name][1:] for name in ("x", "y")}


def other_member(client):
    client.candidates["member"] = np.roll(client.candidates["member"], 2)


@pytest.mark.parametrize(
    ("mistake", "attack", "said"),
    [
        (swapped, "update-cosine", "not swapped"),
        (as_gradient, "update-cosine", "If it holds a change or a gradient"),
        pytest.param(without_the_record, "analytic", "may not be among them", marks=pytest.mark.sweep),
        (other_member, "analytic", "Check"),
    ],
)
def test_a_mistake_in_the_files_is_not_put_down_to_slight_noise(tmp_path, mistake, attack, said):
    mistake(client := Client(tmp_path).noised(1e-3))
    attacks, _ = client.attacked(steps=100 if mistake is without_the_record else 10)
    assert "resisted" not in map(verdict, attacks.values())
    assert said in attacks[attack].note


@pytest.mark.parametrize("steps", [1, 3, 6])
def test_a_short_search_is_not_put_down_to_slight_noise(tmp_path, steps):
    attacks, _ = Client(tmp_path, records=2).noised(1e-3).attacked(steps)
    assert verdict(attacks["cosine"]) != "resisted"


def test_a_search_says_where_it_met_nan_and_bounds_mend_it(tmp_path):
    client = Client(tmp_path, Logarithm)
    attacks, notes = client.attacked(value_range=(-2, 2))
    assert verdict(attacks["cosine"]) == "inconclusive"
    assert all(words in notes for words in ("met NaN", "x.log()", "--value-range"))
    attacks, notes = client.attacked()
    assert verdict(attacks["cosine"]) == "leaks"
    assert "NaN" not in notes


@pytest.mark.parametrize("noise", [0, 3])
def test_tokens_are_scored_and_their_rows_give_them_away(tmp_path, noise):
    x = torch.randint(500, (CANDIDATES, WIDTH), generator=torch.Generator().manual_seed(0))
    attacks, notes = Client(tmp_path, tokens, records=6, x=x).noised(noise).attacked()
    assert verdict(attacks["update-cosine"]) == ("resisted" if noise else "leaks")
    assert (f"Only {len(x[:6].unique())} rows of '0.weight' moved" in notes) == (not noise)
    assert "Cosine inversion was not run" in notes


def test_members_that_are_listed_on_both_sides_leave_the_auc_as_it_is(tmp_path):
    client = Client(tmp_path, records=8)
    clean, _ = client.attacked(steps=1)
    rows = np.r_[:CANDIDATES, :8]
    client.candidates = {name: client.candidates[name][rows] for name in "xy"} | {"member": np.arange(len(rows)) < 8}
    attacks, notes = client.attacked(steps=1)
    assert attacks["update-cosine"].auc == clean["update-cosine"].auc
    assert "8 non-member(s) are the same record as a member" in notes


def test_the_page_draws_the_stronger_membership_attack(tmp_path):
    results = privfed.attack(**Client(tmp_path, records=8).files(), steps=1)
    results.cells[0].attacks[0].auc, results.cells[0].attacks[1].auc = 0.6, 0.9
    drawn = recorded.with_stronger_membership(sections(results)[0].series[0]).plain.strongest("server")
    assert drawn.first.name == "update-cosine"


@pytest.mark.parametrize(
    ("make", "steps", "kind", "cause"),
    [
        (dropping, 1, torch.float32, "dropout"),
        (mlp, 1, torch.float16, "16 bits"),
        (mlp, 1, torch.bfloat16, "16 bits"),
        (mlp, 9, torch.float32, "--local-steps"),
    ],
)
def test_an_update_that_is_unlike_its_control_gets_its_own_cause(tmp_path, make, steps, kind, cause):
    client = Client(tmp_path, make, records=6, optimizer=partial(SGD, lr=1 if steps > 1 else 0.01), steps=steps)
    for state in (client.before, client.after):
        state.update({name: own.to(kind).float() for name, own in state.items()})
    note = client.attacked(steps=1)[0]["cosine"].note
    assert [own for own in ("dropout", "16 bits", "--local-steps") if own in note] == [cause]


@pytest.mark.parametrize("noise", [0, 3])
def test_resisted_comes_with_its_assumption_and_wrong_labels_are_not_called_recovered(tmp_path, cli, noise):
    files = Client(tmp_path, records=3).noised(noise).files()
    flags = [part for name, own in files.items() for part in (f"--{name}", own)]
    _, out, _ = cli("attack", *flags, "--steps", 1, "--out", tmp_path / "out")
    for text in (" ".join(out.split()), (tmp_path / "out/report.html").read_text(encoding="utf-8")):
        assert ("Noise can hide minibatches" in text) == ("Labels guessed" in text) == bool(noise)
