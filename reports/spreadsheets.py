"""The results as CSV tables."""

import csv
import io
from collections.abc import Iterator
from typing import Any

from reports.results import AttackResult, Cell, Guarantee, PersonGuarantee, Results

_KEY = ("role", "method", "variant", "method_control", "privacy", "target_epsilon", "seed", "clients")
_GUARANTEE = ("basis", "unit", "neighbours", "epsilon", "epsilon_pld", "delta", "trusted", "covers")
_UTILITY = (
    "accuracy",
    "balanced_accuracy",
    "own_accuracy",
    "inter_client_accuracy",
    "worst_client_accuracy",
    "bytes_sent",
    "seconds",
)
_ATTACK = ("name", "observer", "family", "covered", "control", "inconclusive", "violation", "auc", "auc_ceiling")
_INVERSION = ("psnr", "columns_recovered", "label_accuracy", "exact_share", "presence_auc", "share_error")
_HIDDEN_VALUE = ("member_accuracy", "non_member_accuracy", "prior_accuracy", "gap_margin", "accuracy_ceiling")
_BOUND = ("caught_at_1_percent", "advantage", "auc", "mu")
Row = dict[str, Any]


def build(results: Results) -> dict[str, str]:
    """Each CSV file's text, by its name."""
    keyed = _keyed(results)
    risks = ("clients", "classes", "groups")
    return {
        "results.csv": _table(cell_rows(results)),
        "attacks.csv": _table([key | _attack_row(attack) for key, cell in keyed for attack in cell.attacks]),
        "risk.csv": _table([key | row for key, cell in keyed for row in _risk_rows(cell, *risks)]),
        "exposed.csv": _table([key | row for key, cell in keyed for row in _risk_rows(cell, "records")]),
        "clients.csv": _table([key | row for key, cell in keyed for row in _client_rows(cell)]),
        "groups.csv": _table([key | group.model_dump() for key, cell in keyed for group in cell.groups]),
        "curves.csv": _table([key | point.model_dump() for key, cell in keyed for point in cell.curve]),
    }


def cell_rows(results: Results) -> list[Row]:
    """One flat row for each cell and each reference."""
    return [key | _cell_row(cell) for key, cell in _keyed(results)]


def _keyed(results: Results) -> list[tuple[Row, Cell]]:
    cells = [("cell", cell) for cell in results.cells] + [("reference", cell) for cell in results.references]
    is_usual = all(cell.has_usual_trust and not cell.correlated_noise for cell in results.cells)
    fields: tuple[str, ...] = _KEY[1:] if is_usual else (*_KEY[1:], "trust", "correlated_noise")
    fields += ("bits",) * any(cell.bits for cell in results.cells)
    return [({"role": role, **_pick(cell, fields), "method_control": cell.control}, cell) for role, cell in cells]


def _pick(source: object, fields: tuple[str, ...]) -> Row:
    return {field: getattr(source, field, None) for field in fields}


def _cell_row(cell: Cell) -> Row:
    aucs = {
        f"auc_{attack.name}" + ("" if attack.observer == "final-model" else f"_{attack.observer}"): attack.auc
        for attack in cell.attacks
        if attack.auc is not None
    }
    return (
        _pick(cell, ("status", "reason"))
        | _pick(cell.audit, ("verdict",))
        | _pick(cell.guarantee, _GUARANTEE)
        | ({"person_epsilon": cell.guarantee.person.epsilon} if cell.guarantee and cell.guarantee.person else {})
        | _pick(cell, _UTILITY)
        | aucs
        | {"unread_messages": "; ".join(cell.unread_messages)}
        | {"skipped_attacks": "; ".join(skipped.name for skipped in cell.skipped_attacks)}
        | cell.metrics
        | {f"{name}_error": error for name, error in cell.standard_errors.items()}
        | _pick(cell, ("model_covered", "epsilon_for"))
        | _bound("risk", cell.guarantee)
        | _bound("person_risk", cell.guarantee.person if cell.guarantee else None)
    )


def _bound(prefix: str, guarantee: Guarantee | PersonGuarantee | None) -> Row:
    risk = guarantee and guarantee.risk
    return {f"{prefix}_{name}": getattr(risk, name) for name in _BOUND} if risk else {}


def _attack_row(attack: AttackResult) -> Row:
    row = _pick(attack, _ATTACK)
    row["auc_low"], row["auc_high"] = attack.auc_interval or (None, None)
    for rate in attack.rates:
        name = f"tpr_at_{rate.fpr:g}"
        row[name] = rate.tpr
        row[f"{name}_low"], row[f"{name}_high"] = rate.interval or (None, None)
    guesses = {"psnr_class_mean": attack.class_mean, "psnr_nearest_public": attack.nearest_public}
    row |= _pick(attack, _INVERSION) | {name: guess and guess.psnr for name, guess in guesses.items()}
    return row | _pick(attack, ("message", "succeeded", *_HIDDEN_VALUE))


def _client_rows(cell: Cell) -> Iterator[Row]:
    if cell.per_client is not None:
        columns = {"client" if name == "names" else name: values for name, values in cell.per_client if values}
        for values in zip(*columns.values(), strict=False):
            yield dict(zip(columns, values, strict=True))


def _risk_rows(cell: Cell, *groups: str) -> Iterator[Row]:
    for group in groups if cell.risk else ():
        for entry in getattr(cell.risk, group):
            row = entry.model_dump()
            if "auc_interval" in row:
                row["auc_low"], row["auc_high"] = row.pop("auc_interval") or (None, None)
            yield _pick(cell.risk, ("attack", "observer")) | {"group": group} | row


def _table(rows: list[Row]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys([*_KEY, *(name for row in rows for name in row)])))
    writer.writeheader()
    writer.writerows({name: _inert(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def _inert(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless a quote mark comes first."""
    if isinstance(value, list):
        value = " ".join(value)
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
