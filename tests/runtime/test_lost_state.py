"""No call goes on from state that a failed one left half changed."""

import cuda_framework  # noqa: F401 (it loads the simulator as the driver)
import kina as package
import numpy as np
import pytest
from c_programs import SOURCES, build, execute
from harness import kina

# Adds 1 to its state `steps` times. It fails at once for a negative count, and in a fourth step.
COUNTER = """fn(steps: I32, state sum: tensor<F32, [64]>) {
  let _ = require(steps >= 0, "a negative count") in
  ((), fold(steps, sum, fn(i, sum) { let _ = require(i < 3, "too many") in sum + 1.0 }))
}"""
ONES = np.ones(64, np.float32)


@pytest.mark.parametrize("target", ["cpu", "vulkan", "cuda"])
def test_from_python(target):
    count = package.compile(COUNTER, target=target)
    count(2)
    with pytest.raises(package.RunError, match="a negative count"):
        count(-1)
    assert np.asarray(count(1))[0] == 3
    for mend, first in [(count.state.reset, 0), (lambda: count.state.__setitem__("sum", ONES), 1)]:
        with pytest.raises(package.RunError, match="too many"):
            count(4)
        for use in (lambda: count(1), lambda: count.state["sum"]):
            with pytest.raises(package.RunError, match="left the state 'sum' half changed"):
                use()
        mend()
        with pytest.raises((TypeError, ValueError)):
            count(ONES)
        assert np.asarray(count(2))[0] == first + 2


def test_from_c(tmp_path):
    kina("compile", "-", "-o", "model.so", input=COUNTER, cwd=tmp_path)
    build(tmp_path, SOURCES / "lost_state.c", "model.so")
    execute(tmp_path, "./program")
