"""Results that are written past the caches, wherever their memory starts."""

import jax
import kina
import numpy as np
import pytest


@pytest.mark.parametrize("columns", [1024, 1003])
@pytest.mark.parametrize("misalignment", [0, 4])
def test_large_results(columns, misalignment):
    def f(x):
        centred = x - x.max(-1, keepdims=True)
        return centred, centred.astype(np.int16), centred < -50

    x = (np.arange(4500 * columns, dtype=np.float32) % 97).reshape(-1, columns)
    expected = f(x)
    memories = [np.zeros(each.nbytes + 256, np.uint8) for each in expected]
    starts = [64 + -memory.ctypes.data % 64 + misalignment for memory in memories]
    out = tuple(
        memory[start : start + each.nbytes].view(each.dtype).reshape(each.shape)
        for memory, start, each in zip(memories, starts, expected, strict=True)
    )
    kina.compile(jax.jit(f).lower(x).as_text(), threads=3)(x, out=out)
    for got, want, memory, start in zip(out, expected, memories, starts, strict=True):
        assert np.array_equal(got, want)
        assert not memory[:start].any()
        assert not memory[start + want.nbytes :].any()
