"""What `torch.compile` made of a graph serves again, without being traced."""

import os
import subprocess
import sys
from unittest import mock

import kina
import pytest
import torch
from kina.torch import _backend, _support
from test_package_torch import compiled, fresh_start  # noqa: F401
from torch.testing import assert_close


@pytest.fixture
def traces(tmp_path, monkeypatch):
    """Compiles as a new process would, compares with eager mode, and says whether it traced."""
    monkeypatch.setenv("KINA_CACHE", str(tmp_path / "kina"))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "torch"))
    monkeypatch.setattr(_backend, "FEWEST_KEPT_NODES", 0)
    monkeypatch.setattr(_backend, "Stages", stages := mock.Mock(wraps=_backend.Stages))

    def traces(function, *arguments, **options):
        torch.compiler.reset()
        stages.reset_mock()
        results = []
        for each in (compiled(function, **options), function):
            torch.manual_seed(len(arguments[0]))
            results.append(each(*arguments))
        assert_close(*results)
        return stages.called

    return traces


def test_a_graph_is_kept(traces):
    def function(x, rows):
        return (x[rows].T * torch.tensor([1.0, 2, 3]) + torch.rand(3)) @ x[:3], x.shape[0] * 2

    rows = torch.tensor([3, 0, 1])
    assert traces(function, torch.randn(5, 4), rows, dynamic=True)
    assert not traces(function, torch.randn(7, 4), rows, dynamic=True)
    assert traces(function, torch.randn(7, 4), rows, dynamic=True, options={"threads": 1})
    assert not traces(function, torch.randn(6, 4), rows, dynamic=True, options={"threads": 1})
    torch.compiler.reset()
    with pytest.raises(kina.RunError, match="PyTorch says"):
        compiled(function, dynamic=True)(torch.randn(7, 4), rows + 4)


def test_weights_are_not_kept_nor_is_training(traces):
    x, options = torch.randn(2, 8), {"freeze": True}
    with torch.no_grad():
        assert traces(torch.nn.Sequential(torch.nn.Linear(8, 8)), x, options=options)
        assert not traces(torch.nn.Sequential(torch.nn.Linear(8, 8)), x, options=options)
    assert all(traces(torch.nn.Sequential(torch.nn.Linear(8, 8)), x) for _ in range(2))


def test_processes_agree_on_the_key():
    script = "from kina.torch._support import *; print(importer_version())"
    settings = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "1"}
    theirs = subprocess.check_output([sys.executable, "-c", script], env=settings, text=True)
    assert theirs.strip() == _support.importer_version()
