import math
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import privfed
from privfed.engine.holdings import Records
from privfed.engine.messages import Logits
from privfed.experiment.planning import load_dataset, plan_cells
from privfed.experiment.utility import measure_utility
from privfed.methods.desa import losses
from privfed.methods.desa.algorithm import Desa
from privfed.methods.desa.gossip import Graph
from privfed.methods.desa.training import Lesson
from privfed.methods.parts.synthesis.mean_matching import MeanMatching
from privfed.methods.registry import why_unsupported
from tests.privfed.federations import holding, named, one_class_each, plain_recipe, records, run, taped

BRIEF = {"rounds": 2, "matching_steps": 5, "ipc": 2}


@pytest.fixture
def lessons(monkeypatch):
    """Every lesson that is given, with its anchors and teacher."""
    given = []

    def keep(*fields):
        given.append(Lesson(*fields))
        return given[-1]

    monkeypatch.setattr(Desa, "lesson_type", staticmethod(keep))
    return given


def test_the_transcript_holds_one_set_a_client_and_logits_of_the_active_ones():
    recipe = plain_recipe(
        "desa", sizes=(20,) * 5, participation=0.7, architectures=["mlp-wide", "convnet-small", "linear"], **BRIEF
    )
    outcome, seen = run(recipe)
    rows = Counter((m.name, tuple(m.payload.values.shape[1:])) for m in seen for _ in m.senders)
    assert rows == {("class counts", (3,)): 5, ("synthetic set", (6, 1, 4, 4)): 5, ("logits", (6, 3)): 2 * 3}
    assert outcome.bytes_sent == 4 * (5 * 4 * (3 + 96) + 2 * 3 * 2 * 18)
    assert len({network.size for network in outcome.networks}) == 3
    assert all(outcome.predict(client, records().x).isfinite().all() for client in range(5))
    assert not named(run(plain_recipe("desa", anchor_weights="uniform", **BRIEF))[1], "class counts")


@pytest.mark.parametrize("weights", ["uniform", "class-share"])
def test_anchors_are_the_weighted_mean_slot_by_slot(weights, lessons):
    held = one_class_each()
    held = replace(held, rows=held.rows[:70], owners=np.repeat([0, 1, 2], [30, 25, 15]))
    _, seen = run(plain_recipe("desa", anchor_weights=weights, **BRIEF), held=held)
    sets = named(seen, "synthetic set")[0].payload.values.view(3, 3, -1)
    shares = torch.tensor([[30.0, 0, 1], [10, 15, 1], [0, 15, 1]]) if weights == "class-share" else torch.ones(3, 3)
    expected = (shares[..., None] * sets).sum(0) / shares.sum(0)[:, None]
    assert torch.allclose(lessons[0].anchors.view(3, 3, -1), expected, atol=1e-5)
    assert torch.equal(sets[0, 2], sets[1, 2])


@pytest.mark.sweep
def test_under_domain_shift_each_part_helps():
    def inter(method, **settings):
        corruptions = ["none", "rotation:5", "contrast:5"]
        fields = {"privacy": "none", "attacks": "none", "corruptions": corruptions, "settings": settings, "repeats": 3}
        study = privfed.Study(methods=method, **fields)
        dataset = load_dataset(study)
        return np.mean(
            [measure_utility(cell, dataset).inter_client_accuracy for cell in plan_cells(study, dataset, False)]
        )

    full, local = inter("desa"), inter("local")
    assert full > inter("desa", kd_weight=0, reg_weight=0) > local
    assert full - local >= 0.15
    assert inter("desa", matching_steps=0) - local < (full - local) / 2


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("level", ["none", "record", "client"])
def test_clients_share_their_draws_or_have_their_own(level, shared, monkeypatch):
    networks, matching_losses = [], MeanMatching.losses

    def keep(self, sets, weights):
        networks.append(weights)
        return matching_losses(self, sets, weights)

    monkeypatch.setattr(MeanMatching, "losses", keep)
    still = {"image_rate": 1e-12, "learning_rate": 1e-12, "rounds": 1, "matching_steps": 2, "ipc": 2}
    outcome, seen = run(plain_recipe("desa", level, shared_draws=shared, **still))
    noise = named(seen, "synthetic set")[0].payload.values
    for drawn in (noise, outcome.weights, *networks):
        assert len(drawn.flatten(1).round(decimals=3).unique(dim=0)) == (1 if shared else 3)
    assert not torch.equal(*networks)


def test_only_the_paper_preset_gives_clients_their_own_draws():
    assert plain_recipe("desa").algorithm.settings.shared_draws
    assert not plain_recipe("desa", preset="paper").algorithm.settings.shared_draws


def test_reordering_clients_changes_nothing():
    recipe, held = plain_recipe("desa", batch_size=99, real_per_class=99, **BRIEF), holding((40, 40, 40))
    first, second = (
        run(recipe, held=replace(held, owners=owners))[0].weights for owners in (held.owners, 2 - held.owners)
    )
    assert torch.allclose(first, second.flip(0), atol=1e-4)


@pytest.mark.parametrize("settings", [{}, {"graph": "ring"}, {"graph": "star", "participation": 0.6}])
def test_the_teacher_is_the_mean_of_the_others_on_any_graph(settings, lessons):
    def taught(**more):
        lessons.clear()
        _, seen = run(plain_recipe("desa", sizes=(20,) * 5, **{**BRIEF, **settings, **more}))
        return lessons[-1], named(seen, "logits")[-1].payload.values

    (complete, logits), (sparse, _) = taught(graph="complete"), taught()
    others = [torch.cat([logits[:k], logits[k + 1 :]]).mean(0) for k in range(len(logits))]
    assert torch.allclose(complete.teacher, torch.stack(others), atol=1e-5)
    assert torch.allclose(sparse.anchors, complete.anchors, atol=1e-4)
    assert torch.allclose(sparse.teacher, complete.teacher, atol=1e-3)


def test_a_teacher_may_come_from_direct_neighbours_alone(lessons):
    _, seen = run(plain_recipe("desa", sizes=(20,) * 5, graph="ring", teacher="neighbours", **BRIEF))
    logits = named(seen, "logits")[-1].payload.values
    assert torch.allclose(lessons[-1].teacher[0], (logits[1] + logits[4]) / 2, atol=1e-6)


def test_the_losses_match_hand_computed_values():
    student, teacher = torch.tensor([[[0.0, 0]]]), torch.tensor([[[2 * math.log(3), 0]]])
    divergence = 0.75 * math.log(1.5) + 0.25 * math.log(0.5)
    found = losses.distillation_loss(student, torch.tensor([[0]]), teacher, 2)
    assert found.item() == pytest.approx(0.1 * math.log(2) + 0.9 * 4 * divergence / 2)

    features = torch.tensor([[[2.0, 0], [9, 9]]], requires_grad=True)
    anchors = torch.tensor([[[0.6, 0.8], [0, 5]]], requires_grad=True)
    y, mask, labels = torch.tensor([[0, 0]]), torch.tensor([[True, False]]), torch.tensor([[0, 1]])
    own, anchor = math.log(1 + math.exp(-0.6 / 0.07)), math.log(1 + math.exp(0.2 / 0.07))
    loss = losses.contrastive_loss(features, y, mask, anchors, labels)
    assert loss.item() == pytest.approx((own + anchor + 0) / 3, rel=1e-5)
    assert losses.contrast_with_anchors(features, y, anchors, labels)[0, 0].item() == pytest.approx(own, abs=1e-6)
    loss.backward()
    assert anchors.grad is None
    assert features.grad[0, 0].any()
    assert not features.grad[0, 1].any()


def test_fastmix_keeps_the_mean_uses_only_edges_and_beats_plain_gossip():
    values, sent = torch.randn(16, 50, dtype=torch.float64, generator=torch.Generator().manual_seed(0)), []
    ring = Graph.of("ring", 16)

    def share(name, payload, links):
        sent.append((payload.values, links))
        return payload.values

    def iterations_needed():
        sent.clear()
        ring.average(SimpleNamespace(share=share, together=lambda rows: rows[None]), "x", Logits(values))
        errors = [(x - values.mean(0)).norm() / (values - values.mean(0)).norm() for x, _ in sent]
        return next(index for index, error in enumerate(errors) if error < 1e-6)

    assert 60 <= iterations_needed() <= 80
    assert all(torch.allclose(x.mean(0), values.mean(0)) and (links == ring.links).all() for x, links in sent)
    assert not ring.mixing[~ring.links & ~np.eye(16, dtype=bool)].any()
    vars(ring).update(momentum=0.0, iterations=700)
    assert 450 <= iterations_needed() <= 550


@pytest.mark.parametrize("level", ["record", "client"])
@pytest.mark.parametrize("model", ["mlp", "convnet-small"])
def test_an_extreme_unit_is_clipped_and_every_draw_is_charged(level, model):
    data = records()
    extreme = Records(data.x.index_fill(0, torch.tensor([0]), 1e6), data.y, data.public)
    recipe = plain_recipe("desa", level, model=model, sample_rate=1.0, histogram_share=0.1, **BRIEF)
    tapes, outcome, _ = taped(recipe, data=extreme, contributions=True)
    assert all((e.contributions.norm(dim=1) <= e.clip * 1.0001).all() for tape in tapes for e in tape.entries)
    assert Counter(entry.name for entry in tapes[0].entries) == outcome.ledgers[0].releases
    assert outcome.ledgers[0].events == recipe.plans[0].events


def test_the_published_variant_is_only_claimed_and_the_audit_names_its_logits():
    settings = {**BRIEF, "ipc": 1}
    found = privfed.audit(method="desa", variant="published", privacy="record", epsilon=8, settings=settings)
    assert found.statement.startswith("Claimed, and not enforced")
    assert [check.name for check in found.checks if check.findings] == ["flow"]
    assert found.checks[1].findings[0].subject == "logits"
    assert why_unsupported("desa", "client", "published") == "has no published variant at client level"


def test_the_contrastive_losss_gradient_is_its_slope(float64):
    generator = torch.Generator().manual_seed(0)
    features, anchors = (torch.randn(2, rows, 3, generator=generator) for rows in (4, 3))
    y, mask = torch.tensor([[0, 1, 1, 2], [0, 0, 1, 1]]), torch.tensor([[1, 1, 1, 1], [1, 1, 1, 0]]).bool()
    labels = torch.tensor([0, 0, 1]).expand(2, -1)
    assert torch.autograd.gradcheck(
        lambda x: losses.contrastive_loss(x, y, mask, anchors, labels), features.requires_grad_()
    )
