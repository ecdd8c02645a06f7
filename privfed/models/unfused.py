"""Recurrent layers and attention, written out in linear layers.

torch's fused forms can't run under `vmap`, have no second derivative, and hide their linear layers from the tuned path.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

FUSED_LAYERS = (nn.RNNBase, nn.RNNCellBase, nn.MultiheadAttention)
_ATTENTION = inspect.signature(functional.multi_head_attention_forward)
_State = tuple[Tensor, ...]
# From the input's and the hidden state's projections, and the state, to the next state.
_Cell = Callable[[Tensor, Tensor, _State], _State]


class Unfused(TorchFunctionMode):
    """Inside it, the `FUSED_LAYERS` are written out. Packed sequences and rare options are left to torch."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        handler, kwargs = _HANDLERS.get(function), kwargs or {}
        result = None if handler is None else handler(*args, **kwargs)
        return function(*args, **kwargs) if result is None else result


def _lstm(from_input: Tensor, from_hidden: Tensor, state: _State) -> _State:
    let_in, keep, new, let_out = (from_input + from_hidden).chunk(4, -1)
    memory = keep.sigmoid() * state[1] + let_in.sigmoid() * new.tanh()
    return let_out.sigmoid() * memory.tanh(), memory


def _gru(from_input: Tensor, from_hidden: Tensor, state: _State) -> _State:
    ours, theirs = from_input.chunk(3, -1), from_hidden.chunk(3, -1)
    reset, keep = (ours[0] + theirs[0]).sigmoid(), (ours[1] + theirs[1]).sigmoid()
    new = (ours[2] + reset * theirs[2]).tanh()
    return (new + keep * (state[0] - new),)


def _tanh(from_input: Tensor, from_hidden: Tensor, _: _State) -> _State:
    return ((from_input + from_hidden).tanh(),)


def _relu(from_input: Tensor, from_hidden: Tensor, _: _State) -> _State:
    return ((from_input + from_hidden).relu(),)


def _one_step(cell: _Cell, x: Tensor, state: Any, *tensors: Tensor) -> Tensor | _State:
    on_input, on_hidden, input_bias, hidden_bias = (*tensors, None, None)[:4]
    assert on_input is not None
    assert on_hidden is not None
    state = (state,) if isinstance(state, Tensor) else tuple(state)
    found = cell(functional.linear(x, on_input, input_bias), functional.linear(state[0], on_hidden, hidden_bias), state)
    return found if len(found) > 1 else found[0]


def _recurrent(cell: _Cell, x: Tensor, start: Any, tensors: Sequence[Tensor], *options: Any) -> _State | None:
    has_biases, layers, dropout, is_training, both_ways, batch_first = options
    if not isinstance(has_biases, bool):  # a packed sequence has its arguments in other places
        return None
    starts, ways = (start,) if isinstance(start, Tensor) else tuple(start), 1 + both_ways
    x, each, ends = x.transpose(0, 1) if batch_first else x, len(tensors) // (layers * ways), []
    for layer in range(layers):
        x, outputs = functional.dropout(x, dropout, is_training) if layer else x, []
        for way in range(ways):
            place = layer * ways + way
            own, state = tensors[place * each : (place + 1) * each], tuple(part[place] for part in starts)
            biases, hidden = own[2:4] if has_biases else (None, None), []
            steps = functional.linear(x, own[0], biases[0]).unbind()
            for step in steps[::-1] if way else steps:
                state = cell(step, functional.linear(state[0], own[1], biases[1]), state)
                if each % 2:  # an LSTM with proj_size
                    state = functional.linear(state[0], own[-1]), state[1]
                hidden.append(state[0])
            outputs.append(torch.stack(hidden[::-1] if way else hidden))
            ends.append(state)
        x = torch.cat(outputs, 2)
    return x.transpose(0, 1) if batch_first else x, *(torch.stack(parts) for parts in zip(*ends, strict=True))


def _attention(*args: Any, **kwargs: Any) -> tuple[Tensor, Tensor | None] | None:
    bound = _ATTENTION.bind(*args, **kwargs)
    bound.apply_defaults()
    given = bound.arguments
    rare = given["add_zero_attn"] or any(given[name] is not None for name in ("bias_k", "static_k", "static_v"))
    if rare or given["query"].dim() != 3 or (given["is_causal"] and given["attn_mask"] is None):
        return None
    heads, dropout = given["num_heads"], given["dropout_p"] if given["training"] else 0.0
    # From [positions, records, width] to [records, heads, positions, a head's width].
    query, key, value = (part.unflatten(2, (heads, -1)).permute(1, 2, 0, 3) for part in _projections(given))
    mask, weights = _mask(given["attn_mask"], given["key_padding_mask"], query), None
    if given["need_weights"]:
        scores = query @ key.mT / math.sqrt(query.shape[3])
        weights = functional.dropout((scores if mask is None else scores + mask).softmax(3), dropout)
        mixed, weights = weights @ value, weights.mean(1) if given["average_attn_weights"] else weights
    else:
        with sdpa_kernel(SDPBackend.MATH):
            mixed = functional.scaled_dot_product_attention(query, key, value, mask, dropout)
    joined = mixed.permute(2, 0, 1, 3).flatten(2)
    return functional.linear(joined, given["out_proj_weight"], given["out_proj_bias"]), weights


def _projections(given: dict[str, Any]) -> Sequence[Tensor]:
    inputs, packed, bias = (
        [given[name] for name in ("query", "key", "value")],
        given["in_proj_weight"],
        given["in_proj_bias"],
    )
    if given["use_separate_proj_weight"]:
        matrices = [given[f"{letter}_proj_weight"] for letter in "qkv"]
    elif inputs[0] is inputs[1] is inputs[2]:
        return functional.linear(inputs[0], packed, bias).chunk(3, 2)
    else:
        matrices = packed.chunk(3)
    biases = [None] * 3 if bias is None else bias.chunk(3)
    return [functional.linear(*own) for own in zip(inputs, matrices, biases, strict=True)]


def _mask(pairs: Tensor | None, keys: Tensor | None, query: Tensor) -> Tensor | None:
    """What is added to the scores."""
    masks = [] if keys is None else [keys[:, None, None]]
    if pairs is not None:
        masks.append(pairs.unflatten(0, query.shape[:2]) if pairs.dim() == 3 else pairs)
    added = [
        (mask if mask.is_floating_point() else torch.where(mask, -math.inf, 0.0)).to(query.dtype) for mask in masks
    ]
    return sum(added[1:], added[0]) if added else None


_HANDLERS: dict[Any, Callable[..., Any]] = {
    torch.lstm: partial(_recurrent, _lstm),
    torch.gru: partial(_recurrent, _gru),
    torch.rnn_tanh: partial(_recurrent, _tanh),
    torch.rnn_relu: partial(_recurrent, _relu),
    torch.lstm_cell: partial(_one_step, _lstm),
    torch.gru_cell: partial(_one_step, _gru),
    torch.rnn_tanh_cell: partial(_one_step, _tanh),
    torch.rnn_relu_cell: partial(_one_step, _relu),
    functional.multi_head_attention_forward: _attention,
}
