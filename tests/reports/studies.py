"""Results that are written down and not trained, so that a test knows what the report must say."""

import math

from reports.audits import Audit, CheckRecord, RiskBound
from reports.results import (
    AttackResult,
    Cell,
    ClientTable,
    Curve,
    Data,
    GroupRisk,
    GroupUtility,
    Guarantee,
    PersonGuarantee,
    Results,
    Risk,
    Trial,
    Tuning,
)

SCORES = {1: 0.70, 3: 0.80, 8: 0.84, math.inf: 0.85}
CAUGHT = {1: 0.0171, 3: 0.0462, 8: 0.1903}
RATES = [0.001, 0.01, 0.1, 1.0]


def bound(caught, unit="record"):
    statement = f"Of 100 {unit}s in the data, an attacker who wrongly names 1 in 100 outsiders can find at most "
    return RiskBound(
        statement=f"{statement}{math.ceil(100 * caught)}.",
        unit=unit,
        caught_at_1_percent=caught,
        advantage=0.25,
        auc=0.67,
        curve=list(zip(RATES, [caught / 6, caught, 0.3, 1], strict=True)),
    )


def audit(verdict="not refuted"):
    check = CheckRecord(name="accounting", verdict=verdict, summary="ε is 2.6.", evidence={"rdp_epsilon": 2.9})
    return Audit(verdict=verdict, subject="a method", statement="It has ε = 3.", claim={"epsilon": 3}, checks=[check])


def attack(**fields):
    usual = {"name": "lira", "observer": "final-model", "auc": 0.51, "auc_interval": (0.49, 0.53), "control": "passed"}
    curves = {"roc": Curve(fpr=RATES, tpr=RATES), "roc_ceiling": Curve(fpr=RATES, tpr=[0.02, 0.2, 0.95, 1])}
    return AttackResult(**usual | curves | {"chance_band": (0.48, 0.52), "covered": True} | fields)


def cell(method="fedavg", epsilon=3, level="record", clients=3, **fields):
    """Its first client scores 0.1 above the whole, and its last 0.1 below. Under DP, the small group loses double."""
    score, is_private = fields.pop("score", None) or SCORES.get(epsilon, 0.75), epsilon < math.inf
    guarantee = Guarantee(basis="none", epsilon=math.inf)
    if is_private:
        guarantee = Guarantee(basis="accounted", unit=level, epsilon=epsilon, delta=1e-5)
        guarantee.covers, guarantee.risk = ["messages", "global-model"], bound(CAUGHT.get(epsilon, 0.5), level)
        guarantee.trusted = ["aggregator"] * (level == "client")
    scores = [score + 0.1, *[score] * (clients - 2), score - 0.1]
    table = {"names": [f"site {k}" for k in range(clients)], "records": [900] * clients, "classes": [], "accuracy": []}
    exposed = [GroupRisk(column="sex", name="x", records=40, auc=0.612, auc_interval=(0.501, 0.723))]
    usual = {
        "method": method,
        "privacy": level if is_private else "none",
        "target_epsilon": epsilon,
        "seed": 0,
        "clients": clients,
        "status": "ok",
        "guarantee": guarantee,
        "model_covered": is_private,
        "accuracy": 0.95,
        "metrics": {"auroc": score},
        "standard_errors": {"auroc": 0.01, "accuracy": 0.005},
        "groups": [
            GroupUtility(column="sex", name="f", test_rows=900, score=score, score_error=0.01),
            GroupUtility(column="sex", name="x", test_rows=100, score=2 * score - 0.85, score_error=0.02),
        ],
        "per_client": ClientTable(**table, score=scores, score_error=[0.01] * clients),
        "attacks": [attack(covered=is_private)],
        "risk": Risk(attack="lira", observer="final-model", clients=[], classes=[], records=[], groups=exposed),
        "audit": audit() if is_private else None,
        "bytes_sent": 10**6,
    }
    return Cell(**usual | fields)


def study(cells=None, references=None, **fields):
    """By default fedavg at three ε in two repeats. Alone, every client scores 0.8."""
    if cells is None:
        cells = [cell(epsilon=epsilon, seed=seed) for epsilon in (1, 3, 8) for seed in (0, 1)]
    if references is None:
        keys = dict.fromkeys((method, c.seed, c.clients) for c in cells for method in (c.method, "local"))
        references = [cell(method, math.inf, seed=seed, clients=clients) for method, seed, clients in keys]
        for own in (own for own in references if own.method == "local"):
            own.per_client.score = [0.8] * own.clients
    data = Data(
        **{"name": "patients.csv", "classes": ["well", "ill"], "input_shape": [4], "clients_in_data": True},
        **{"metric": "auroc", "metric_reason": "The outcome is rare.", "baseline": {"accuracy": 0.95, "auroc": 0.5}},
        **{"public_rows": 300, "private_rows": 2700, "test_rows": 1000},
    )
    return Results(study=fields, versions={"privfed": "0"}, data=data, cells=cells, references=references)


def sprawling():
    """Many methods, ε and clients at every level, with long names, and with everything to warn of."""
    names = ["fedavg", *(f"AMethodWithAnUnusuallyLongName{k}" for k in range(8))]
    epsilons = (0.1, 0.125, 0.25, 0.5, 1, 2, 3, 8, 1000)
    levels = (("record", 40), ("client", 300))
    cells = [cell(name, at, level, count) for level, count in levels for name in names for at in epsilons]
    cells.append(cell("alone", math.inf, clients=7))
    for own in cells:
        kind = own.method[-1]
        own.notes, own.unread_messages = [f"A long remark on ε = {own.epsilon}. " * 20], ["sketch"]
        own.tuning = Tuning(measure="auroc", validation_rows=100, trials=[Trial(score=0.7)], chosen=0)
        own.guarantee.person = PersonGuarantee(epsilon=own.epsilon * 9, rows=7, clients=2, statement="It is weaker.")
        own.groups += [GroupUtility(column="post code", name=f"N {k}", test_rows=5) for k in range(30)]
        own.attacks = [attack(violation=kind == "0", control="failed", roc=None)] * (kind in "g0")
        own.attacks += [attack(observer="server", covered=False, auc=0.9, roc=None)] * (kind == "g")
        own.audit = audit("refuted") if kind in "12" else None
        own.guarantee.basis = "claimed" if kind in "34" else own.guarantee.basis
        own.model_covered, own.learns_from_public_data = own.model_covered and kind not in "56", True
        if kind == "7":
            own.status, own.reason = "failed" if own.privacy == "record" else "unsupported", "It diverged. " * 60
    results = study(cells)
    for own in results.references:
        own.attacks = []
    results.cells[0].metrics["auroc"] = 0.5
    results.data.name, results.data.assumptions = "a table with a long name " * 9, ["An assumption. " * 40] * 9
    return results
