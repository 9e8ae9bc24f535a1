import os

import pytest
from harness import TARGETS

os.environ.setdefault("JAX_PLATFORMS", "cpu")
# For the meshes of shard_map.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")


@pytest.fixture(params=TARGETS)
def target(request):
    """Runs a test on each target; `-k ref` or `-k cpu` picks one."""
    return request.param
