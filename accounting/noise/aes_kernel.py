"""`aes.encrypt_in_torch` as one Triton kernel, which holds each block in registers."""

import triton
import triton.language as tl
from torch import Tensor

_WIDTH = 128


def encrypt_in_triton(keys: Tensor, table: Tensor, numbers: Tensor, is_spare: bool) -> Tensor:
    """It takes and gives what `aes.encrypt_in_torch` does."""
    out = keys.new_empty(*numbers.shape, 4)
    if total := numbers.numel():
        grid = (triton.cdiv(total, _WIDTH),)
        _encrypt[grid](out, keys, table, numbers.contiguous(), total, numbers.shape[1], is_spare, _WIDTH)
    return out


@triton.jit
def _swapped(word: tl.tensor) -> tl.tensor:
    return (word << 24) | ((word & 0xFF00) << 8) | ((word >> 8) & 0xFF00) | ((word >> 24) & 255)


@triton.jit
def _column(table: tl.tensor, a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> tl.tensor:
    upper = tl.load(table + (a & 255)) ^ tl.load(table + 256 + ((b >> 8) & 255))
    return upper ^ tl.load(table + 512 + ((c >> 16) & 255)) ^ tl.load(table + 768 + ((d >> 24) & 255))


@triton.jit(do_not_specialize=["total", "count"])
def _encrypt(
    out: tl.tensor,
    keys: tl.tensor,
    table: tl.tensor,
    numbers: tl.tensor,
    total: tl.tensor,
    count: tl.tensor,
    is_spare: tl.constexpr,
    width: tl.constexpr,
) -> None:
    # Places past the end repeat the last one, and write the same words again.
    places = tl.minimum(tl.program_id(0).to(tl.int64) * width + tl.arange(0, width), total - 1)
    key, number = keys + 60 * (places // count), tl.load(numbers + places)
    high, low = _swapped((number >> 32).to(tl.int32)), _swapped(number.to(tl.int32))
    a, b, c, d = tl.load(key), tl.load(key + 1), tl.load(key + 2), tl.load(key + 3)
    if is_spare:
        a, b, c = a ^ 0x80, b ^ high, c ^ low
    else:
        c, d = c ^ high, d ^ low
    for turn in range(1, 15):
        own, at = table + 1024 * (turn // 14), key + 4 * turn
        e = _column(own, a, b, c, d) ^ tl.load(at)
        f = _column(own, b, c, d, a) ^ tl.load(at + 1)
        g = _column(own, c, d, a, b) ^ tl.load(at + 2)
        d = _column(own, d, a, b, c) ^ tl.load(at + 3)
        a, b, c = e, f, g
    tl.store(out + 4 * places, a)
    tl.store(out + 4 * places + 1, b)
    tl.store(out + 4 * places + 2, c)
    tl.store(out + 4 * places + 3, d)
