import os

import pytest
from harness import ROOT, SIMULATOR, TARGETS
from ptx.driver import Driver
from tools import need_vulkan
from vulkan_probe import build_probe

os.environ.setdefault("JAX_PLATFORMS", "cpu")
# Vulkan warns when its default device is a software one, but not when that is named.
os.environ.setdefault("KINA_DEVICE", "0")
# For the meshes of shard_map.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")


def pytest_generate_tests(metafunc):
    """Gives `target` its values, as support/targets.py describes."""
    own = [mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")]
    if "target" in metafunc.fixturenames and not any("target" in names for names in own):
        mark = metafunc.definition.get_closest_marker("targets")
        asked = os.environ.get("KINA_TARGET", "").split()
        metafunc.parametrize("target", asked or (mark.args if mark else TARGETS))


def pytest_runtest_setup(item):
    if "vulkan" in item.nodeid.lower() or "probe_folder" in item.fixturenames:
        need_vulkan()


@pytest.fixture
def new_lavapipe(monkeypatch):
    """Makes `scripts/validated-kina` use the lavapipe that has cooperative matrices."""
    if not (ROOT / ".venv/mesa/installed").exists():
        pytest.skip(
            "needs conda-forge's lavapipe: install micromamba, and run scripts/setup.sh test"
        )
    monkeypatch.setenv("KINA_LAVAPIPE", "new")


@pytest.fixture(scope="session")
def probe_folder(tmp_path_factory):
    """Holds a libvulkan.so.1 that is vulkan_probe.c."""
    folder = tmp_path_factory.mktemp("probe")
    build_probe(folder)
    return folder


@pytest.fixture(scope="session")
def simulator(tmp_path_factory):
    """The PTX simulator's driver, in this process."""
    folder = tmp_path_factory.mktemp("simulator")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_HOME", str(folder))
        yield Driver(SIMULATOR / "libcuda.so.1", folder)
