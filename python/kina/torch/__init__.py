"""PyTorch models in Kina."""

from kina.torch._export import Exported, export

__all__ = ["Exported", "export"]
