"""A Hugging Face decoder as one function, with its cache of keys and values as state."""

import inspect
import os
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.export import Dim
from transformers.cache_utils import Cache, StaticLayer

from kina._compile import compile
from kina._errors import CompileError
from kina._function import Function
from kina.torch._export import Exported, export
from kina.torch._export_cache import cached_export

CACHE_DTYPES = (torch.float32, torch.bfloat16, torch.float16, torch.int8)


class _Store(torch.nn.Module):
    """The keys or the values of one layer. In bytes, each head of each token has a scale."""

    data: torch.Tensor
    scales: torch.Tensor | None

    def __init__(self, example: torch.Tensor, context: int, dtype: torch.dtype) -> None:
        super().__init__()
        batch, heads, _, size = example.shape
        self.register_buffer("data", torch.zeros(batch, heads, context, size, dtype=dtype))
        scales = torch.zeros(batch, heads, context, 1) if dtype == torch.int8 else None
        self.register_buffer("scales", scales)

    def forward(self, new: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
        """Writes `new` at `places`, and gives all that is stored."""
        if self.scales is None:
            return self.data.index_copy_(2, places, new.to(self.data.dtype)).to(new.dtype)
        scales = new.float().abs().amax(-1, keepdim=True).clamp_min(1e-30) / 127
        self.data.index_copy_(2, places, (new / scales).round().to(torch.int8))
        return (self.data * self.scales.index_copy_(2, places, scales)).to(new.dtype)


class _Layer(StaticLayer):
    """What the model sees of two stores, in one call. A sliding window is left to its mask."""

    def __init__(self, stores: Any, places: torch.Tensor, start: torch.Tensor) -> None:
        super().__init__(stores["keys_"].data.shape[2])
        self.stores, self.places, self.cumulative_length = stores, places, start
        self.is_initialized, self.is_updated = True, False

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:
        self.is_updated = True
        return self.stores["keys_"](keys, self.places), self.stores["values_"](values, self.places)


class _Decoder(torch.nn.Module):
    length: torch.Tensor  # The tokens that the cache holds.

    def __init__(
        self, model: Any, context: int, batch: int, dtype: torch.dtype, every_token: bool
    ) -> None:
        super().__init__()
        self.model, self.context, self.kept = model, context, 0 if every_token else 1
        # `transformers` has renamed it.
        is_new = "cache" in inspect.signature(model.forward).parameters
        self.cache_name = "cache" if is_new else "past_key_values"
        self.cache = torch.nn.ModuleList(
            torch.nn.ModuleDict(
                {"keys_": _Store(keys, context, dtype), "values_": _Store(values, context, dtype)}
            )
            for keys, values in _cached_by_one_token(model, batch)
        )
        self.register_buffer("length", torch.tensor(0))

    def forward(
        self, tokens: torch.Tensor, position: torch.Tensor, padding: torch.Tensor | None = None
    ) -> torch.Tensor:
        # All checks come before the first write, so that a failure leaves the cache usable.
        vocabulary = self.model.get_input_embeddings().num_embeddings
        torch._assert_async(
            ((tokens >= 0) & (tokens < vocabulary)).all(),
            f"a token must be from 0 to {vocabulary - 1}",
        )
        end = position + tokens.shape[1]
        torch._assert_async(end != position, "there are no tokens")
        torch._assert_async(
            (position >= 0) & (end <= self.context),
            f"the tokens do not fit in the cache, which holds {self.context}",
        )
        torch._assert_async(
            position <= self.length, "the position is past the tokens that are in the cache"
        )
        places = position + torch.arange(tokens.shape[1])
        positions, mask = places[None], None
        if padding is not None:
            positions = (positions - padding[:, None]).clamp_min(0)
            mask = torch.arange(self.context) >= padding[:, None]
        layers = [_Layer(stores, places, position) for stores in self.cache]
        logits = self.model(
            input_ids=tokens,
            position_ids=positions,
            attention_mask=mask,
            use_cache=True,
            logits_to_keep=self.kept,
            **{self.cache_name: Cache(layers)},
        ).logits.float()
        if not all(layer.is_updated for layer in layers):
            raise CompileError(f"{type(self.model).__name__} ignores the cache that it is given")
        self.length.copy_(end)
        return logits[:, -1] if self.kept else logits

    def rehearse(self, *arguments: torch.Tensor) -> torch.Tensor:
        """A call that leaves the cache empty."""
        logits: torch.Tensor = self(*arguments)
        for state in (self.length, *self.cache.buffers()):
            state.zero_()
        return logits


def _cached_by_one_token(model: Any, batch: int) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Configurations name their heads in many ways, so the model itself shows the shapes."""
    with torch.no_grad():
        results = model(torch.zeros(batch, 1, dtype=torch.int64), use_cache=True)
    cache = next((each for each in results.values() if isinstance(each, Cache)), None)
    layers = getattr(cache, "layers", [None])
    pairs: Any = [(getattr(each, "keys", None), getattr(each, "values", None)) for each in layers]
    if any(getattr(cache, "is_linear", ())) or any(keys is None for keys, _ in pairs):
        raise CompileError(f"{type(model).__name__} has state other than keys and values")
    return list(pairs)


def export_decoder(
    model: Any,
    path: str | os.PathLike[str] | None = None,
    *,
    context: int = 2048,
    batch: int = 1,
    cache_dtype: torch.dtype | None = None,
    every_token: bool = False,
) -> Exported:
    """Exports a causal language model of `transformers`, for prompts and for decoding alike.

    `main(tokens, position)` takes int64 tokens of shape [batch, any length] and the int64 position
    of the first, writes them to the cache there, and gives the last one's logits in f32. With a
    batch of more than one it also takes `padding`: how many tokens at the start of each sequence
    are to be ignored.

    Args:
        path: As for `export`.
        context: The tokens that the cache holds.
        cache_dtype: float32, bfloat16, float16 or int8. The default is the model's.
        every_token: Gives the logits of all the tokens.
    """
    if model.training:
        raise ValueError("the model is in training mode; call its eval()")
    if (dtype := cache_dtype or model.dtype) not in CACHE_DTYPES:
        raise ValueError(f"a cache cannot be {dtype}: use float32, bfloat16, float16 or int8")
    if context < 2 or batch < 1:
        raise ValueError("`context` must be at least 2, and `batch` at least 1")
    arguments = [torch.zeros(batch, 2, dtype=torch.int64), torch.tensor(0)]
    arguments += [torch.zeros(batch, dtype=torch.int64)] * (batch > 1)
    shapes = [{1: Dim.DYNAMIC}, *[None] * (len(arguments) - 1)]
    decoder = _Decoder(model, context, batch, dtype, every_token)
    exported = cached_export(
        decoder,
        lambda: decoder.rehearse(*arguments),
        (transformers.__version__, model.config.to_json_string(use_diff=False)),
        lambda: export(decoder, tuple(arguments), dynamic_shapes=shapes),
    )
    if path is not None:
        exported.save(path)
    return exported


def compile_decoder(
    model: Any,
    *,
    context: int = 2048,
    batch: int = 1,
    cache_dtype: torch.dtype | None = None,
    every_token: bool = False,
    output: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Function:
    """`export_decoder`, and then `kina.compile` with `options`.

    With `output`, a `.so` is kept, and beside it the text and the weights that `kina.load` needs.
    """
    path = None if output is None else Path(output).with_suffix(".mlir")
    exported = export_decoder(
        model, path, context=context, batch=batch, cache_dtype=cache_dtype, every_token=every_token
    )
    return compile(exported.text, parameters=exported.parameters, output=output, **options)
