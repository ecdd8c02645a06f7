"""What the report says of results whose right reading is known."""

import csv
import io
import math
import re
from pathlib import Path
from typing import get_args

import pytest

import reports
from privfed.cli.summaries import print_study
from reports import findings, page, spreadsheets, who_pays
from reports.cautions import cautions
from reports.figures.roc import roc_figure
from reports.figures.utility import utility_figure
from reports.results import AttackResult, Family, PersonGuarantee, SkippedAttack
from reports.summary import sections
from tests.reports.studies import attack, audit, bound, cell, sprawling, study


def text(html):
    return " ".join(re.sub(r"<style>.*?</style>|<[^>]*>", " ", html, flags=re.DOTALL).split())


def tags(results):
    return [caution.tag for caution in cautions(results, sections(results))]


def test_a_notebook_shows_each_epsilons_cost_and_risk_and_the_verdict():
    html = study()._repr_html_()
    for phrase in (
        "At ε = 3, privacy costs 0.050 of AUROC.",
        "can find at most 5. The guarantee covers clients&#39; messages and the model, and trusts no server.",
        "ε = 1 0.700 ±0.020 0.150 worse ≤2 2 lose",
        "ε = 8 0.840 ±0.020 no difference ≤20",
        "no DP 0.850 ±0.020 no bound",
        "32% of your rows",
        "not refuted No violation was found, which is no proof.",
    ):
        assert phrase in text(html)
    assert html.strip().startswith('<div class="privfed"><style>.privfed {')
    assert tags(study()) == []
    assert "The code is not the mechanism" in text(audit("refuted")._repr_html_())


def test_no_difference_says_how_large_a_loss_it_could_hide():
    headline, figures = findings.cost(sections(study([cell(epsilon=8)]))[0])
    assert "no measurable cost" in headline
    assert f"up to {0.01 + 1.96 * math.hypot(0.01, 0.01):.3f}" in figures


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"audit": audit("refuted")}, "refuted"),
        ({"attacks": [attack(violation=True)]}, "refuted"),
        ({"guarantee": cell().guarantee.model_copy(update={"basis": "claimed"})}, "only claimed"),
        ({"model_covered": False}, "outside the guarantee"),
    ],
)
def test_an_epsilon_that_does_not_hold_bounds_nothing_at_any_epsilon_and_never_leads(fields, why):
    flawed = [cell("flawed", 1, score=0.99, **fields), cell("flawed", 3, score=0.99), cell("flawed", 8, score=0.99)]
    (section,) = sections(study(flawed))
    assert why in findings.risk(section)
    assert {findings.at_most(section.lead, point) for point in section.lead.points} == {"no bound"}
    assert "privacy" not in findings.cost(section)[0]
    both = study([*flawed, cell()])
    assert sections(both)[0].lead.name == "fedavg"
    said = [findings.audit(sections(both))[1], *(caution.text for caution in cautions(both, sections(both)))]
    assert "flawed" in " ".join(said)


@pytest.mark.parametrize(
    ("is_personal", "own", "warns"), [(True, 0.99, True), (True, 0.22, False), (False, 0.99, False)]
)
def test_personal_models_that_rank_low_are_shown_on_their_own_data(is_personal, own, warns):
    results = study([cell(), cell("fedproto", personal_models=is_personal, accuracy=0.2, own_accuracy=own)])
    said = " ".join(caution.text for caution in cautions(results, sections(results)))
    assert ("models of fedproto get 20.0% there, and 99.0% on their own clients'" in said) == warns
    assert ("personal models" in tags(results)) == warns


def test_the_risk_is_the_worst_repeats_and_a_persons_where_there_are_people():
    cells = [cell(seed=0), cell(seed=1)]
    cells[1].guarantee.risk = bound(0.061)
    (section,) = sections(study(cells))
    assert findings.at_most(section.lead, section.lead.focus) == "≤7"
    for own in cells:
        own.guarantee.person = PersonGuarantee(epsilon=14, rows=4, clients=1, statement="", risk=bound(0.4, "person"))
    assert (findings.at_most(section.lead, section.lead.focus), findings.risk_unit(section)) == ("≤40", "people")
    assert tags(study(cells)) == ["weaker for people"]


@pytest.mark.parametrize(("level", "at_1_percent"), [("record", 0.0462), ("client", 0.2)])
def test_a_records_roc_is_drawn_under_a_records_curve_and_never_a_clients(level, at_1_percent):
    panel = roc_figure(sections(study([cell(level=level)]))[0].lead).axes[0]
    (ceiling,) = (line for line in panel.lines if line.get_label().startswith("ceiling"))
    assert ceiling.get_ydata()[1] == at_1_percent


@pytest.mark.parametrize(
    ("fields", "tag"),
    [
        ({"attacks": [attack(control="failed", inconclusive=True)]}, "inconclusive attacks"),
        ({"attacks": [attack(observer="server", covered=False, auc=0.9)]}, "leaks outside the guarantee"),
        ({"attacks": []}, "no attacks"),
        ({"unread_messages": ["sketch"]}, "unread messages"),
    ],
)
def test_silence_is_warned_of(fields, tag):
    assert tags(study([cell(seed=seed, **fields) for seed in (0, 1)], references=[])) == [tag]


def test_each_client_is_compared_with_itself_alone_on_the_same_seeds():
    results = study()
    stray = cell("local", math.inf, seed=7, score=0.2)
    results.references.append(stray)
    (section,) = sections(results)
    rows = who_pays.client_rows(section, [section.lead.focus])
    assert [row.scores[0][1].outcome for row in rows] == ["better", "no difference", "worse"]
    assert "alone for 1; training alone is better for 1; it makes no difference for 1." in findings.clients(section)


def test_groups_have_their_cost_and_risk_with_intervals():
    said = text(page.build(study([cell(attacks=[])]))[0])
    assert "the largest measurable loss is 0.100, for “sex: x”" in said
    assert "sex: x 100 0.850 ±0.039 0.750 ±0.039 worse" in said
    assert "sex: x 0.612 0.501–0.723" in said


def test_a_regression_without_references_says_so_once():
    fields = {"accuracy": None, "metrics": {"rmse": 1234.5}, "standard_errors": {"rmse": 20}, "attacks": []}
    results = study([cell(**fields)], references=[])
    results.study["references"] = False
    changes = {"task": "regression", "classes": [], "metric": "rmse", "baseline": {"rmse": 5000}, "target": "cost"}
    results.data = results.data.model_copy(update=changes)
    said = text(page.build(results)[0])
    assert "the RMSE of fedavg is 1,234." in said
    assert (said.count("Without reference runs"), said.count("accuracy"), said.count("joining")) == (1, 0, 0)


def test_a_study_in_which_everything_failed_has_a_page():
    said = text(page.build(study([cell(status="failed", reason="It diverged.")], references=[]))[0])
    assert "No run gave a result." in said
    assert "fedavg (record level, ε = 3) failed: It diverged." in said


def test_an_early_folder_says_what_it_lacks():
    said = text(reports.load(Path(__file__).parents[1] / "released/format-1/run")._repr_html_())
    assert "ε = 3 50.0% ±18.5 50.0 points worse not computed not computed" in said


def test_the_frame_and_the_csv_files_have_the_new_figures():
    results = study()
    frame, files = results.to_frame(), spreadsheets.build(results)
    assert list(frame.columns) == files["results.csv"].splitlines()[0].split(",")
    asked = frame[frame.role == "cell"].groupby("target_epsilon")
    assert asked.auroc.mean().to_dict() == {1: 0.7, 3: 0.8, 8: 0.84}
    assert (asked.auroc_error.max()[3], asked.risk_caught_at_1_percent.max()[3]) == (0.01, 0.0462)
    group, risk = (next(csv.DictReader(io.StringIO(files[name]))) for name in ("groups.csv", "risk.csv"))
    assert (group["name"], group["score"], risk["column"], risk["auc_high"]) == ("f", "0.7", "sex", "0.723")


def test_the_terminal_summary_fits_a_screen_and_names_every_warning(capsys):
    results = sprawling()
    print_study(results, names_attacks=True)
    lines = "".join(capsys.readouterr()).splitlines()
    assert len(lines) < 40
    assert max(map(len, lines)) <= 100
    said = " ".join(" ".join(lines).split())
    assert "It diverged." in said
    assert "do not rely on its ε" in said
    assert [
        own.tag for own in cautions(results, sections(results)) if own.text not in said and own.tag not in said
    ] == []


def test_attacks_that_showed_nothing_are_not_counted_as_resisted(capsys):
    powerless = attack(name="class-tracing", control="failed", inconclusive=True)
    skipped = [SkippedAttack(name=name, reason="No.") for name in ("class-tracing", "analytic")]
    print_study(study([cell(attacks=[attack(), powerless], skipped_attacks=skipped)]), names_attacks=True)
    said = " ".join("".join(capsys.readouterr()).split())
    assert "0 of 2 with ε = 3, and 1 inconclusive; 0 of 1 with no DP." in said
    assert "class-tracing ran only in part" in said
    assert "analytic did not apply" in said


def test_the_table_of_strongest_attacks_shows_a_leak_of_every_family(monkeypatch):
    monkeypatch.setattr(page, "_FIGURES", dict.fromkeys(page._FIGURES, lambda *_: None))
    figures = {"psnr": 31.0, "label_accuracy": 0.9, "share_error": 0.01, "member_accuracy": 0.9}
    leaks = [
        attack(name=family, family=family, auc=0.9, auc_interval=(0.85, 0.95))
        if "membership" in family
        else AttackResult(name=family, observer="server", family=family, succeeded=True, **figures)
        for family in get_args(Family)
    ]
    table = page.build(study([cell(attacks=leaks)]))[0].split("The strongest attacks on")[1].split("</table>")[0]
    assert len(re.findall(">leaks<|>above chance<", table)) == len(leaks)


def test_a_wide_interval_is_never_free_and_an_epsilon_that_may_be_guessing_is_passed_over(capsys):
    scores = {(1, 0): 0.86, (1, 1): 0.68, (3, 0): 0.84, (3, 1): 0.83}
    results = study([cell(epsilon=epsilon, seed=seed, score=score) for (epsilon, seed), score in scores.items()])
    print_study(results, names_attacks=False)
    for said in (text(results._repr_html_()).replace("&#39;", "'"), " ".join("".join(capsys.readouterr()).split())):
        assert "At ε = 3, this study can't tell what privacy costs in AUROC." in said
        assert "With ε = 1, the model is not clearly better than guessing." in said
        assert "0.770 (0.000–1.000)" in said
        assert said.count(findings.REMEDY) == 1
        assert not re.search("no difference|no measurable", said)
    low, high = utility_figure(sections(results)[0]).axes[0].get_ylim()
    assert -0.06 < low < high < 1.06


@pytest.mark.parametrize(("score", "how"), [(0.5, "no"), (0.4, "no"), (0.51, "not clearly")])
@pytest.mark.parametrize("epsilon", [3, math.inf])
def test_a_model_that_may_be_guessing_is_called_so_in_the_headline(score, how, epsilon):
    (section,) = sections(study([cell(epsilon=epsilon, score=score)], [cell(epsilon=math.inf, score=score)]))
    headline, figures = findings.cost(section)
    assert headline.endswith(f"the model's AUROC is {how} better than guessing.")
    assert "A constant guess scores 0.500." in figures
    assert section.lead.focus.against(section.lead.plain).outcome == "can't tell"


def test_a_regressions_first_screen_has_its_error_in_the_targets_unit():
    def scored(epsilon, r2, rmse):
        return cell(epsilon=epsilon, metrics={"r2": r2, "rmse": rmse}, standard_errors={"r2": 0.01, "rmse": 1})

    results = study([scored(3, 0.5, 70.7)], [scored(math.inf, 0.64, 60)])
    results.data = results.data.model_copy(update={"metric": "r2", "baseline": {"r2": -1e-5}, "target": "cost"})
    assert "Its typical error in “cost” is 70.70, against 60.00 without DP." in findings.cost(sections(results)[0])[1]
    assert "Guessing scores 0.000." in text(page.build(results)[0])


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({}, "32% of your rows, the public and test splits, are outside the guarantee."),
        ({"test_data": "t.csv"}, "10% of your rows, the public split, are outside the guarantee."),
        ({"test_data": "t.csv", "public_data": "p.csv"}, ""),
    ],
)
def test_rows_that_were_cut_from_the_users_data_are_said_to_be_unprotected(given, said):
    results = study()
    results.study |= given
    assert findings.unprotected(results) == said


def test_the_terminal_gives_the_first_reason_why_an_audit_is_inconclusive(capsys):
    doubtful = audit("inconclusive")
    doubtful.checks[0].doubts = ["A NaN record broke the model.", "Too few steps."]
    print_study(study([cell(audit=doubtful)]), names_attacks=False)
    said = "".join(capsys.readouterr())
    assert "! The accounting check of fedavg is inconclusive: A NaN record broke the model.\n" in said
    assert "Too few" not in said
