"""AES-256 (FIPS 197) on a torch device, for many keys at once. Words hold a column's four bytes, lowest first."""

import logging
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

ROUNDS = 14
Encrypt = Callable[[Tensor, Tensor, Tensor, bool], Tensor]


def round_keys(keys: list[bytes]) -> np.ndarray:
    """The key schedule of each 32-byte key, as int32 [keys, 60]."""
    words, box = np.zeros((4 * (ROUNDS + 1), len(keys), 4), np.uint8), _substitution()
    words[:8] = np.frombuffer(b"".join(keys), np.uint8).reshape(len(keys), 8, 4).transpose(1, 0, 2)
    for place in range(8, len(words)):
        word = words[place - 1] if place % 4 else box[words[place - 1]]
        if place % 8 == 0:
            word = np.roll(word, -1, axis=1)
            word[:, 0] ^= 1 << (place // 8 - 1)
        words[place] = words[place - 8] ^ word
    return np.ascontiguousarray(words.view("<i4")[..., 0].T)


@cache
def tables() -> np.ndarray:
    """What a byte in each row adds to its column, in the usual rounds and in the last: int32 [2, 4, 256]."""
    once = _substitution()
    twice = (once << 1) ^ (once >> 7) * 0x1B
    columns = np.stack([twice, once, once, twice ^ once], 1), np.stack([once, 0 * once, 0 * once, 0 * once], 1)
    return np.array([[np.roll(column, row, axis=1) for row in range(4)] for column in columns]).view("<i4")[..., 0]


def encrypt_in_torch(keys: Tensor, table: Tensor, numbers: Tensor, is_spare: bool) -> Tensor:
    """The cipher's blocks at some counters, as int32 [lanes, count, 4].

    Args:
        keys: Each lane's `round_keys`.
        table: `tables`, on the same device.
        numbers: Int64 [lanes, count]. A counter is its number, or if `is_spare`, 2¹²⁷ + 2³² × its number.
    """
    shifts = torch.arange(0, 32, 8, dtype=torch.int32, device=keys.device)
    halves = torch.stack([numbers >> 32, numbers], 2)
    swapped = ((halves[..., None] >> shifts & 255) << shifts.flip(0)).sum(3).int()
    state = torch.nn.functional.pad(swapped, (1, 1) if is_spare else (2, 0))
    if is_spare:
        state[..., 0] = 0x80
    rows = torch.arange(4, device=keys.device)
    sources, keys = (rows[:, None] + rows) % 4, keys.view(len(keys), 1, -1, 4)
    state = state ^ keys[:, :, 0]
    for number in range(1, ROUNDS + 1):
        parts = table[int(number == ROUNDS)][rows, state[..., sources] >> shifts & 255].unbind(3)
        state = parts[0] ^ parts[1] ^ parts[2] ^ parts[3] ^ keys[:, :, number]
    return state


@cache
def encryption_on(device: torch.device) -> Encrypt:
    """One fused kernel where Triton can build it and it gives torch's words. It is about fifty times as fast."""
    if device.type != "cuda":
        return encrypt_in_torch
    keys, table = (torch.from_numpy(part).to(device) for part in (round_keys([bytes(range(32))]), tables()))
    trial = keys, table, torch.tensor([[0, 1, 2**31, 2**40 + 5]], device=device)
    try:
        from accounting.noise.aes_kernel import encrypt_in_triton

        if all(torch.equal(encrypt_in_triton(*trial, s), encrypt_in_torch(*trial, s)) for s in (False, True)):
            return encrypt_in_triton
        reason = "its kernel gave other words"
    except Exception as error:  # Triton is missing on Windows, and needs a C compiler
        reason = f"{type(error).__name__}: {error}"
    logging.getLogger("privfed").warning(f"Noise is drawn without Triton, which is slower ({reason}).")
    return encrypt_in_torch


@cache
def _substitution() -> np.ndarray:
    """The S-box: each byte's inverse in GF(2⁸), through an affine map."""
    powers = [1]
    for _ in range(254):
        powers.append(powers[-1] ^ (powers[-1] << 1) ^ (powers[-1] >> 7) * 0x11B)
    inverses = np.zeros(256, np.uint8)
    inverses[powers] = np.roll(powers[::-1], 1)
    turned = [(inverses << turn) | (inverses >> (8 - turn)) for turn in range(1, 5)]
    return np.bitwise_xor.reduce([inverses, *turned]) ^ 0x63
