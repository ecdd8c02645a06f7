import numpy as np
import pytest
import torch

from accounting.noise import aes
from accounting.noise.on_device import DeviceNoise
from accounting.noise.stream import NoiseStream, fill_with_noise
from accounting.streams import Streams

NEEDS_A_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
DEVICES = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_A_GPU)])


def streams(*positions):
    made = [NoiseStream(Streams.from_seed(seed)) for seed in range(len(positions))]
    for stream, position in zip(made, positions, strict=True):
        stream.seek(position)
    return made


@DEVICES
@pytest.mark.parametrize("size", [1, 6, 4099])
def test_a_device_draws_the_cpus_noise_and_either_goes_on_from_the_other(device, size):
    ours, theirs, scales = streams(0, 2**32 - 3, 7), streams(0, 2**32 - 3, 7), np.array([1, 20, 0.5])
    noise, out, expected = (
        DeviceNoise(ours, torch.device(device)),
        torch.empty(3, size, device=device),
        np.empty((3, size)),
    )
    for is_there in (True, False, True):
        fill_with_noise(expected, theirs, scales)
        if is_there:
            noise.fill(out, scales)
        else:
            fill_with_noise(here := np.empty((3, size)), ours, scales)
            out.copy_(torch.from_numpy(here))
        np.testing.assert_allclose(out.cpu(), expected, atol=1e-4)


@DEVICES
def test_a_rare_word_is_refined_as_on_the_cpu(device):
    (stream,), buffer = streams(0), bytearray(2**25 + 16)
    stream.read(bytes(2**25), memoryview(buffer))
    sizes = np.abs(np.frombuffer(buffer, "<i4", 2**23).astype(np.int64))
    for word in (sizes.argmin(), sizes.argmax()):
        assert min(sizes[word], 2**31 - sizes[word]) < 900
        out, expected = torch.empty(1, 8, device=device), np.empty((1, 8), np.float32)
        DeviceNoise(streams(int(word) // 4), torch.device(device)).fill(out, np.ones(1))
        fill_with_noise(expected, streams(int(word) // 4), np.ones(1))
        np.testing.assert_allclose(out.cpu()[0, word % 4 :: 4], expected[0, word % 4 :: 4], rtol=1e-4)


@NEEDS_A_GPU
def test_a_gpu_with_triton_uses_the_kernel():
    pytest.importorskip("triton")
    assert aes.encryption_on(torch.device("cuda")) is not aes.encrypt_in_torch
