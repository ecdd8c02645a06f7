"""Reading a whole batch exactly from a first linear layer."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from attacks import inversion
from privfed.threats.attack import NotApplicableError
from privfed.threats.games.victims import VictimsBatch
from privfed.threats.guesses import GuessedRecords
from privfed.threats.reconstruction.first_update import OnFirstUpdate

_MOST_RECORDS, _TRIED_ON = 24, 8


class Spear(OnFirstUpdate):
    """8 records exactly, from the low rank of a first layer's gradient and its ReLU's zeros (Dimitrov et al., 2024)."""

    name, game, by_default = "spear", VictimsBatch(records=8, trials=4), False

    def finish(self) -> GuessedRecords:
        view, network, update = self.view, self.view.network, self.update()
        names = layer_to_read(network.module, network.shapes, view.public.x[:_TRIED_ON], view.records)
        found = []
        for start, delta in zip(
            map(network.unflatten, update.start()), map(network.unflatten, update.delta), strict=True
        ):
            layer, change = ((own[names[0]], own[names[1]]) for own in (start, delta))
            found.append(inversion.invert_exactly(layer, change, view.records).inputs)
        note = f"{view.records} records, without labels. Little noise stops it, so a failure is no evidence of privacy"
        return GuessedRecords(torch.stack(found).view(-1, view.records, *view.facts.input_shape), note=note)


def layer_to_read(module: nn.Module, trained: Mapping[str, object], x: Tensor, records: int) -> tuple[str, str]:
    """The names of the weight and the bias that show this many records. The model is tried on the inputs `x`."""
    layer = inversion.rectified_first_layer(module, x)
    weight, bias = f"{layer}.weight", f"{layer}.bias"
    if layer is None or weight not in trained or bias not in trained:
        raise NotApplicableError("The model does not start with a trained linear layer, its bias and a ReLU.")
    units, inputs = module.get_parameter(weight).shape
    if records > (most := min(_MOST_RECORDS, units // 3, inputs - 1)):
        raise NotApplicableError(
            f"From {units} units on {inputs} inputs it reads at most {most} records, not {records}."
        )
    return weight, bias
