"""PyTorch models in Kina: `export` writes one to files, and `backend` serves `torch.compile`."""

from kina.torch._backend import backend
from kina.torch._export import Exported, export

__all__ = ["Exported", "backend", "export"]
