"""`spear` and `tableak` on a recorded update."""

import numpy as np
import pytest
import torch

import privfed
from privfed.threats.recorded.files import CandidateRecords
from privfed.threats.recorded.tables import layout_of, share_right
from tests.privfed.threats.recorded.clients import CANDIDATES, Client, one_logit, rectified, verdict


def rows():
    """Four columns of five categories, between numbers."""
    generator = torch.Generator().manual_seed(0)
    categories = torch.eye(5)[torch.randint(5, (CANDIDATES, 4), generator=generator)].flatten(1)
    numbers = torch.randn(CANDIDATES, 4, generator=generator)
    return torch.cat([numbers[:, :1], categories, numbers[:, 1:]], 1)


def test_spear_reads_a_batch_and_noise_is_not_shown_as_resisting_it(tmp_path):
    attacks, _ = Client(tmp_path, rectified, records=6).attacked(steps=1)
    assert (verdict(attacks["spear"]), attacks["spear"].exact_share) == ("leaks", 1)
    attacks, notes = Client(tmp_path, rectified, records=6).noised(0.01).attacked(steps=1)
    assert "spear" not in attacks
    assert "higher rank than --records" in notes
    assert "almost surely exact" not in notes


@pytest.mark.sweep
def test_without_candidates_spear_knows_that_it_is_exact(tmp_path):
    client = Client(tmp_path, rectified, records=4)
    client.candidates = None
    attacks, notes = client.attacked(steps=1, records=4, input_shape=client.x.shape[1:])
    assert ("almost surely exact" in notes, attacks["spear"].inconclusive) == (True, False)
    assert "TabLeak was not run. It needs candidates" in notes


def test_the_columns_are_found_and_scored_without_the_members_means():
    x, members = rows(), np.arange(CANDIDATES) < 8
    layout = layout_of(CandidateRecords(x, torch.zeros(CANDIDATES), members), (-4, 4))
    assert layout.one_hot == ((1, 6), (6, 11), (11, 16), (16, 21))
    assert (layout.low[:2].tolist(), layout.high[:2].tolist()) == ([-4, 0], [4, 1])
    assert torch.equal(layout.mean, x[8:].mean(0))
    guess = x[:1].clone()
    guess[0, 0], guess[0, 1:6], guess[0, -1] = x[0, 0] + 0.5, x[0, 1:6].roll(1), x[0, -1] + 0.05
    assert share_right(layout, x[:1], guess, x) == 6 / 8


@pytest.mark.sweep
@pytest.mark.parametrize(("make", "records"), [(rectified, 4), (one_logit, 2)])
def test_tableak_rebuilds_rows_and_the_folder_holds_them(tmp_path, make, records):
    client = Client(tmp_path, make, records, x=rows())
    (cell,) = privfed.attack(**client.files(), steps=400, out=tmp_path / "out").cells
    (attack,) = (own for own in cell.attacks if own.name == "tableak")
    assert (verdict(attack), attack.columns_recovered > 0.9) == ("leaks", True)
    assert attack.nearest_public.columns_recovered < 0.4
    assert np.load(tmp_path / "out/reconstructions.npz")["tableak"].shape == (records, 24)
    assert "TabLeak" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


@pytest.mark.sweep
def test_noise_stops_tableak_while_its_control_works(tmp_path):
    attacks, _ = Client(tmp_path, rectified, 4, x=rows()).noised(0.3).attacked(steps=400)
    assert verdict(attacks["tableak"]) == "resisted"
