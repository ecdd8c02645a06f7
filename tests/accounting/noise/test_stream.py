"""The far tail of the noise, which ordinary samples never reach."""

import math

import numpy as np
import pytest
from scipy import stats

from accounting.noise import stream as noise
from accounting.streams import Streams


def streams(*seeds):
    return [noise.NoiseStream(Streams.from_seed(seed)) for seed in seeds]


class Stuck(noise.NoiseStream):
    """Every word of the main stream is the same."""

    word = 0

    def read(self, zeros, out):
        super().read(zeros, out)
        out[: len(zeros)] = np.full(len(zeros) // 4, self.word, "<i4").tobytes()

    def uniform(self, count):
        values = super().uniform(count)
        values[: count // 2] = 2.0**-53
        return values


def squared_radii(word):
    stream, out = Stuck(Streams.from_seed(0)), np.empty((1, 2000), np.float32)
    stream.word = word
    noise.fill_with_noise(out, [stream], np.ones(1))
    return (out.astype(float).reshape(2, -1) ** 2).sum(0)


def test_beyond_the_words_reach_the_gaussian_tail_goes_on():
    start = -math.log((noise.RARE_WORDS - 0.5) / 2**31)
    assert stats.kstest(squared_radii(0) / 2 - start, "expon").pvalue > 0.01


@pytest.mark.parametrize("word", [2**31 - 1, -(2**31)])
def test_the_radius_is_never_rounded_to_zero(word):
    assert stats.kstest(squared_radii(word) / 2 * 2**31 / noise.RARE_WORDS, "uniform").pvalue > 0.01


def test_the_laplace_tail_goes_on():
    out = np.empty((1, 1000))
    noise.fill_with_laplace_noise(out, [Stuck(Streams.from_seed(0))], np.ones(1))
    assert stats.kstest(out[0] - math.log(noise._RARE_UNIFORM), "laplace").pvalue > 0.01


def test_a_spare_value_is_exponential_however_often_it_is_drawn_anew(monkeypatch):
    monkeypatch.setattr(noise, "_RARE_UNIFORM", 0.7)
    (stream,) = streams(0)
    assert stats.kstest([stream.spare_exponential(word) for word in range(2000)], "expon").pvalue > 0.01


@pytest.mark.parametrize(("fill", "law"), [(noise.fill_with_noise, "norm"), (noise.fill_with_laplace_noise, "laplace")])
def test_refined_values_keep_the_law_and_depend_on_no_stack_and_no_resume(monkeypatch, fill, law):
    monkeypatch.setattr(noise, "RARE_WORDS", 2**28)
    monkeypatch.setattr(noise, "_RARE_UNIFORM", 0.2)
    monkeypatch.setattr(noise, "_VALUES_IN_CACHE", 2100)
    stack, first, second = streams(0, 1, 2, 3), np.empty((4, 1001)), np.empty((4, 1001))
    fill(first, stack, np.ones(4))
    (resumed,), alone = streams(3), np.empty((1, 1001))
    resumed.seek(stack[3].position)
    fill(second, stack, np.ones(4))
    fill(alone, [resumed], np.ones(1))
    assert (alone[0] == second[3]).all()
    assert len(np.unique([first, second])) > 0.999 * 8008
    assert stats.kstest(np.ravel([first, second]), law).pvalue > 1e-3
