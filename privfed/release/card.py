"""The model card, in Markdown. It is given no data set, only what is public about one."""

import re
from collections.abc import Iterator, Sequence

from accounting.guarantee import format_epsilon
from privfed.data.encoding import TableEncoding
from privfed.data.preprocessing import Preprocessing
from privfed.data.public_rows import LEAST_HOLDERS
from privfed.experiment.cells import PlannedCell
from privfed.experiment.persons import Person
from privfed.methods.registry import find_method
from privfed.models.front_ends import SCATTERING
from privfed.release.encoders import encoder_of
from privfed.release.folder import LOCAL_ENCODER, MANIFEST, PREPROCESSING, Manifest
from privfed.study.study import Study
from privfed.user_code import is_reference
from reports.results import PlannedRelease

_MOST_NAMES = 40
_ROWS_OF_A_PERSON = (2, 10)


def model_card(manifest: Manifest, steps: Preprocessing, study: Study, cell: PlannedCell, has_test_set: bool) -> str:
    """What the model is, what protects its training data and what does not, and how to use it."""
    is_private = manifest.guarantee.unit is not None
    sections = {
        "# Model card": _paragraphs(_summary(manifest, steps)),
        "## Privacy guarantee": _paragraphs(_guarantee(manifest, cell)),
        "## Taken as public": _points(_public(manifest, steps, study, cell)) if is_private else "",
        "## Limits": _points(_limits(manifest, steps, study, cell)),
        "## Training": _points(_training(manifest, steps, has_test_set)),
        "## Use": _paragraphs(_use(manifest, steps)),
    }
    return "\n\n".join(f"{title}\n\n{text}" for title, text in sections.items() if text) + "\n"


def _summary(manifest: Manifest, steps: Preprocessing) -> Iterator[str]:
    if steps.target is None:
        yield f"This model predicts one of {len(steps.classes):,} classes: {_names(steps.classes)}."
    else:
        yield f"This model predicts the number {_code(steps.target.name)}."
    if isinstance(steps.encoding, TableEncoding):
        yield f"It reads the columns {_names([column.name for column in steps.encoding.columns])}."
    else:
        shape = getattr(steps.encoding, "image_shape", steps.input_shape)
        yield f"It reads images of {' × '.join(map(str, shape))} (channels, height and width)."
    if manifest.personal:
        yield f"Each of the {manifest.clients:,} clients has a model of its own."


def _guarantee(manifest: Manifest, cell: PlannedCell) -> Iterator[str]:
    guarantee = manifest.guarantee
    if guarantee.risk is None:
        yield f"**{guarantee.statement}** Treat this folder as you would treat the data."
        return
    yield f"The model is differentially private for each **{guarantee.unit}**. {guarantee.statement}"
    yield f"**In plain words.** {guarantee.risk.statement} One who guesses finds 1."
    if guarantee.person is not None and guarantee.person.risk is not None:
        yield f"**For a person.** {guarantee.person.statement} {guarantee.person.risk.statement}"
    elif guarantee.unit == "client":
        epsilon = format_epsilon(Person(1, 1).epsilon(cell.plans, cell.facts))
        yield f"**For a person** whose rows are all at one client, and who leaves while it stays, ε = {epsilon}."
    elif cell.person is not None:
        figures = (
            f"with {rows} rows at one client, ε = {format_epsilon(Person(rows, 1).epsilon(cell.plans, cell.facts))}"
            for rows in _ROWS_OF_A_PERSON
        )
        yield f"**A person with several rows is protected less:** {'; '.join(figures)}."
    else:
        yield "A person with several rows is protected less."
    if manifest.plan:
        yield "These are the noisy releases of the party with the largest ε:"
        yield _points(
            f"{_names(own.names)}: {own.steps:,} steps {_sampling(own)}, with noise multiplier {own.noise_multiplier:g}"
            for own in manifest.plan
        )


def _sampling(release: PlannedRelease) -> str:
    if release.separation:
        return f"in a fixed cycle of {release.separation}"
    return f"at sampling rate {release.sample_rate:g}"


def _public(manifest: Manifest, steps: Preprocessing, study: Study, cell: PlannedCell) -> Iterator[str]:
    if study.public_data is None:
        yield (
            "**A public split was cut from the data, and nothing protects its rows.** It was drawn evenly by label, "
            "so it also shows how common each label is in the whole data."
        )
        if isinstance(steps.encoding, TableEncoding):
            yield (
                "From those rows, this folder holds each numeric column's mean and spread, the average of any free "
                f"text's features, and in plain text each category that at least {LEAST_HOLDERS} of them share. With a "
                f"person column, that is {LEAST_HOLDERS} persons. No rarer value is stored, unless it was declared."
            )
    else:
        yield "The rows that were given as public data. Nothing protects them."
    yield (
        "All that was fitted on those public rows: the scaling and the lists of categories, unless they were "
        "declared, the default settings, and any recalibration of probabilities."
    )
    if find_method(cell.method).learns_from_public_data:
        yield "**The method also trains on the public rows without noise, so the weights may reveal any of them.**"
    if steps.target is None:
        origin = "was declared" if study.classes else "was inferred from all rows, and not declared"
        yield f"The list of classes, which {origin}."
    if isinstance(steps.encoding, TableEncoding):
        yield (
            "The schema: which columns are used, their names, their types and how their values are written. "
            "What was not declared of it was inferred from all rows."
        )
    else:
        yield "The images' shape, and the range in which their pixels are stored."
    yield "The number of clients and their sizes, from which the default settings and the noise follow."
    if manifest.guarantee.person is not None:
        yield "The most rows and the most clients that any one person has, to which the noise was calibrated."


def _limits(manifest: Manifest, steps: Preprocessing, study: Study, cell: PlannedCell) -> Iterator[str]:
    yield "The federation was simulated: one machine held all rows and played every party, so it was trusted."
    if manifest.guarantee.unit is not None:
        yield (
            "The noise is floating-point, and the guarantee is proved for real numbers. Neither noise nor sampling "
            "is hardened against attacks on their arithmetic."
        )
        yield (
            "The guarantee is for this one training. Each other model or report from the same rows adds to it, and so "
            "does choosing this model or its settings by their results."
        )
        yield "It limits what taking part reveals, and not what the model teaches about everyone."
        if is_reference(cell.method):
            audited = "A quick audit did not refute that, which is no proof" if study.audit else "It was not audited"
            yield f"The method is the trainer's own code, which must add all noise through the mechanism. {audited}."
        if any(own.is_own for own in manifest.networks):
            yield "The network is the trainer's own code. No ε covers any data that its initial weights came from."
        if encoder_of(steps) not in (None, SCATTERING):
            yield "No ε covers the data that the encoder was pretrained on."
    yield from map(_escaped, cell.notes)
    yield "This folder holds no measure of accuracy. Test the model on rows that it was not trained on."


def _training(manifest: Manifest, steps: Preprocessing, has_test_set: bool) -> Iterator[str]:
    architectures = list(dict.fromkeys(own.architecture for own in manifest.networks))
    yield f"Method: {_code(manifest.method)}, with {manifest.clients:,} client(s). Network: {_names(architectures)}."
    if (encoder := encoder_of(steps)) is not None:
        yield f"Fixed front end: {_code(encoder)}."
    if has_test_set:
        yield "The data came with a test set. It was not trained on or scored, and no guarantee speaks of it."
    else:
        yield "No test split was cut. The rows that a study tests on joined the private split, and were trained on."
    yield "Any noise and sampling came from the operating system's entropy, so the training can't be repeated."
    if steps.target is None:
        yield "Probabilities were recalibrated on the public split."
    if settings := [f"{key} = {value}" for key, value in manifest.settings.items() if value is not None]:
        yield f"Settings: {', '.join(map(_code, settings))}."
    yield f"Versions: {', '.join(f'{name} {version}' for name, version in manifest.versions.items())}."


def _use(manifest: Manifest, steps: Preprocessing) -> Iterator[str]:
    arguments = ['"THIS_FOLDER"']
    if any(own.is_own for own in manifest.networks):
        arguments.append('model="FILE.py:FACTORY"')
    if encoder_of(steps) == LOCAL_ENCODER:
        arguments.append('front_end="ENCODER_FOLDER"')
    calls = "model.predict(data)" + ("\nmodel.predict_proba(data)" if steps.target is None else "")
    yield f"```python\nimport privfed\n\nmodel = privfed.load_model({', '.join(arguments)})\n{calls}\n```"
    if manifest.personal:
        yield "That averages the clients' models. Add `client=1` for the first client's own, and so on."
    yield (
        f"The weights are safetensors. `{PREPROCESSING}` says how data becomes inputs, and `{MANIFEST}` holds the "
        "guarantee and the recalibration of the outputs."
    )


def _paragraphs(texts: Iterator[str]) -> str:
    return "\n\n".join(texts)


def _points(texts: Iterator[str]) -> str:
    return "\n".join(f"- {text}" for text in texts)


def _names(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(map(_code, names[:_MOST_NAMES])) + more


def _code(text: str) -> str:
    """A user's text as a code span, in which nothing is markup. Its fence is longer than any run of backticks in it."""
    text = _one_line(text) or " "
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence, space = "`" * (longest + 1), " " * bool(longest)
    return f"{fence}{space}{text}{space}{fence}"


def _escaped(sentence: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&#~|]", r"\\\g<0>", _one_line(sentence))


def _one_line(text: str) -> str:
    return "".join(own if own.isprintable() else ascii(own)[1:-1] for own in text)
