"""From the products of a cell's jobs to the results format."""

from collections.abc import Sequence

import numpy as np

from accounting.pricing.accountant import headline_epsilon
from privfed.data.dataset import Dataset
from privfed.data.encoding import TableEncoding
from privfed.engine.integer_sums import IntegerPrivacy
from privfed.execution.jobs import Failure
from privfed.experiment.cells import PlannedCell
from privfed.experiment.display import displayed
from privfed.experiment.guarantees import planned_releases, stored_guarantee
from privfed.experiment.planning import headline_of
from privfed.experiment.utility import Utility
from privfed.methods.registry import find_method
from privfed.study.jobs import Product, campaign_for
from privfed.study.study import Study
from privfed.study.withholding import withhold
from privfed.tasks import Classification, task_of
from privfed.threats.campaign import Played
from privfed.threats.scoring.reconstructions import victims
from reports import results


def finished_cell(study: Study, planned: PlannedCell, dataset: Dataset, products: Sequence[Product]) -> results.Cell:
    """A cell's stored results, from its plan and the products of its jobs."""
    facts = planned.facts
    cell = results.Cell(
        method=planned.name,
        variant=planned.variant,
        privacy=facts.level,
        trust=facts.privacy.trust,
        correlated_noise=facts.privacy.correlates_noise,
        bits=facts.privacy.bits if isinstance(facts.privacy, IntegerPrivacy) else None,
        target_epsilon=planned.target_epsilon,
        epsilon_for=facts.privacy.unit if planned.person_target is None else "person",
        control=planned.ablation,
        seed=planned.seed,
        clients=facts.clients,
        status="unsupported",
        reason=planned.unsupported,
        learns_from_public_data=find_method(planned.method).learns_from_public_data,
        settings=planned.settings,
        notes=list(planned.notes),
    )
    if planned.unsupported:
        return cell
    if failure := next((product for product in products if isinstance(product, Failure)), None):
        cell.status, cell.reason = "failed", failure.reason
        return cell
    cell.status = "ok"
    cell.guarantee = stored_guarantee(planned)
    epsilons = {plan: headline_epsilon(plan.events, facts.delta) for plan in dict.fromkeys(planned.plans)}
    cell.plan = planned_releases(planned)
    utility = next(product for product in products if isinstance(product, Utility))
    _add_utility(cell, planned, utility, [epsilons[plan] for plan in planned.plans])
    played = [product for product in products if isinstance(product, Played)]
    campaign_for(planned, study).record(cell, dataset, played, utility.from_clients)
    if not study.shows_records:
        withhold(cell)
    return cell


def describe_data(study: Study, dataset: Dataset, cells: Sequence[results.Cell]) -> results.Data:
    """The stored description of a study's data."""
    splits, encoding = dataset.splits, dataset.encoding
    task, tested, (metric, reason) = task_of(dataset), dataset.y[splits.test], headline_of(study, dataset)
    constant = np.tile(task.constant_output(dataset.y[splits.private]), (len(tested), 1))
    baseline = {name: own.value for name in task.metrics if (own := task.estimate(name, constant, tested))}
    has_originals = study.shows_records and any(a.psnr is not None for cell in cells for a in cell.attacks)
    return results.Data(
        name=dataset.name,
        task=task.name,
        metric=metric,
        metric_reason=reason,
        baseline=baseline,
        positive_class=dataset.classes[task.positive] if isinstance(task, Classification) and task.count == 2 else None,
        target=None if dataset.target is None else dataset.target.name,
        credit=dataset.credit,
        classes=list(dataset.classes),
        input_shape=list(dataset.input_shape),
        columns=[column.name for column in encoding.columns] if isinstance(encoding, TableEncoding) else None,
        public_rows=len(splits.public),
        private_rows=len(splits.private),
        test_rows=len(splits.test),
        majority_accuracy=baseline.get("accuracy"),
        majority_balanced_accuracy=baseline.get("balanced_accuracy"),
        clients_in_data=dataset.clients is not None,
        tests_by_client=dataset.clients is not None and bool((dataset.clients.codes[splits.test] >= 0).any()),
        assumptions=list(dataset.notes),
        originals=displayed(dataset, dataset.x[victims(dataset, splits.private)]) if has_originals else None,
    )


def _add_utility(cell: results.Cell, planned: PlannedCell, utility: Utility, epsilons: list[float]) -> None:
    cell.personal_models = utility.personal_models
    cell.model_covered = planned.covers("final-model", utility.personal_models)
    cell.metrics = {metric: value for metric, (value, _) in utility.scores.items()}
    cell.standard_errors = {metric: error for metric, (_, error) in utility.scores.items()}
    cell.accuracy, cell.balanced_accuracy = (
        cell.metrics.pop("accuracy", None),
        cell.metrics.pop("balanced_accuracy", None),
    )
    if len(utility.client_accuracy):
        cell.own_accuracy = float(utility.client_accuracy.mean())
        cell.worst_client_accuracy = float(utility.client_accuracy.min())
    cell.inter_client_accuracy, cell.synthetic = utility.inter_client_accuracy, utility.synthetic
    cell.entanglement, cell.groups = utility.entanglement, utility.groups
    cell.bytes_sent, cell.seconds = utility.bytes_sent, round(utility.seconds, 3)
    cell.folds = utility.folds
    cell.curve, cell.curve_note = utility.curve, utility.curve_note
    cell.per_client = results.ClientTable(
        names=list(planned.partition.names),
        records=list(planned.facts.sizes),
        classes=utility.classes_held.tolist(),
        accuracy=utility.client_accuracy.round(4).tolist(),
        score=[None if score is None else float(f"{score[0]:.4g}") for score in utility.client_scores],
        score_error=[None if score is None else float(f"{score[1]:.2g}") for score in utility.client_scores],
    )
    if cell.privacy == "record" and len(planned.plans) == cell.clients and all(plan.stages for plan in planned.plans):
        longest = [max(plan.stages, key=lambda stage: stage.samples) for plan in planned.plans]
        cell.per_client.epsilon = epsilons
        cell.per_client.noise_multiplier = [stage.noise_multiplier for stage in longest]
        cell.per_client.sample_rate = [stage.sample_rate for stage in longest]
