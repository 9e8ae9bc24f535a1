"""Real ONNX files in Kina, ONNX Runtime and OpenVINO, all in f32 but for what a file quantises.

Each is checked against ONNX Runtime. The vision models also run as imported from PyTorch.
"""

import argparse
import functools
import math
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import kina
import numpy as np
import onnx

from bench.peers import onnx_peers
from bench.support import timing
from bench.support.artefacts import DEFAULT_FOLDER, kept

FOLDER = DEFAULT_FOLDER / "onnx-models"
VISION = (
    *("hf_resnet18", "hf_resnet50", "hf_resnext50", "hf_densenet121", "hf_mobilenet_v3"),
    *("hf_efficientnet_b0", "hf_convnext_tiny", "hf_swin_tiny", "hf_vit_base", "hf_dinov2_small"),
)
Inputs = dict[str, np.ndarray]


class Workload(NamedTuple):
    file: Callable[[], Path]
    inputs: Inputs
    # Of the relative error. A dynamically quantised model turns a difference in the last bit into
    # another integer, so its results agree only as well as the quantisation's own noise.
    tolerance: float | None = 1e-4
    precision: str | None = None  # Kina's, where the file lets the peers round their activations.


def download(repository: str, name: str) -> Callable[[], Path]:
    from huggingface_hub import hf_hub_download

    return lambda: Path(hf_hub_download(repository, name))


def smol_lm() -> Path:
    def build(folder: Path) -> None:
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4"]
        builder += ["-e", "cpu", "-m", "HuggingFaceTB/SmolLM2-135M-Instruct", "-o", str(folder)]
        options = ["-c", str(folder / "cache"), "--extra_options", "hf_token=false"]
        subprocess.run([*builder, *options], check=True, capture_output=True)

    return kept(FOLDER / "smol_lm", [], build) / "model.onnx"


def exact_smol_lm() -> Path:
    """A copy in which MatMulNBits may not round its input to bytes."""
    model = onnx.load(path := smol_lm(), load_external_data=False)
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 1
    (copy := path.with_name("exact.onnx")).write_bytes(model.SerializeToString())
    return copy


@functools.cache
def workloads() -> dict[str, Workload]:
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, np.float32)

    def tokens(count: int, end: int = 20000) -> np.ndarray:
        return rng.integers(1, end, (1, count))

    def decoding(new: int, past: int) -> Inputs:
        names = [f"past_key_values.{i}.{part}" for i in range(30) for part in ("key", "value")]
        caches = {name: normal(1, 3, past, 64) for name in names}
        return {"input_ids": tokens(new), "attention_mask": np.ones((1, past + new), int), **caches}

    ones = np.ones((1, 128), int)
    text = {"input_ids": tokens(128), "attention_mask": ones, "token_type_ids": 0 * ones}
    # The first and last scales are those of the noise.
    voice = {"input": tokens(60, 100), "input_lengths": np.array([60])}
    voice["scales"] = np.array([0, 1, 0], np.float32)
    speech = {"input_ids": tokens(16, 100), "style": normal(1, 256) / 10}
    speech["speed"] = np.ones(1, np.float32)
    prompt, step = decoding(128, 0), decoding(1, 128)
    minilm = functools.partial(download, "Xenova/all-MiniLM-L6-v2")
    kokoro = functools.partial(download, "onnx-community/Kokoro-82M-v1.0-ONNX")
    piper = download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    return {
        "minilm": Workload(minilm("onnx/model.onnx"), text),
        "minilm_int8": Workload(minilm("onnx/model_quantized.onnx"), text, 0.1),
        "piper": Workload(piper, voice, 1e-3),
        # Kokoro takes the phases of a spectrum that is only rounding noise wherever it is silent.
        "kokoro": Workload(kokoro("onnx/model.onnx"), speech, None),
        "kokoro_int8": Workload(kokoro("onnx/model_quantized.onnx"), speech, None),
        "smol_lm_prompt": Workload(exact_smol_lm, prompt, 1e-3),
        "smol_lm_step": Workload(exact_smol_lm, step, 1e-3),
        "smol_lm_prompt_int8": Workload(smol_lm, prompt, 0.1, "int8"),
        "smol_lm_step_int8": Workload(smol_lm, step, 0.1, "int8"),
    }


def on_file(work: Workload, threads: int) -> dict[str, timing.Call]:
    path = work.file()
    function = kina.compile(path, threads=threads, precision=work.precision)
    arguments = [work.inputs[each.name] for each in function.arguments]
    calls: dict[str, timing.Call] = {
        "kina": functools.partial(function, *arguments),
        "ort": onnx_peers.onnx_runtime(path, arguments, threads),
    }
    try:
        call = onnx_peers.openvino(path, arguments, threads)
        call()
        calls["openvino"] = call
    except RuntimeError as error:
        print("OpenVINO refuses it:", str(error).strip().splitlines()[-1][:120])
    return calls


def prepare(name: str, threads: int) -> tuple[dict[str, timing.Call], float | None]:
    """The contenders, and the tolerance. A vision model's files are those of the race."""
    if work := workloads().get(name):
        return on_file(work, threads), work.tolerance
    from bench.race import contests
    from bench.workloads.pretrained import WORKLOADS

    model, folder = WORKLOADS[name](), DEFAULT_FOLDER / name
    path = contests.kept_onnx(folder, model.sources(), model.program)
    image = onnx.load(path, load_external_data=False).graph.input[0].name
    calls = on_file(Workload(lambda: path, {image: model.inputs[0].numpy()}), threads)
    program = Path(contests.from_torch(model, folder, threads).kina_flags()[0])
    twin = kina.compile(program, parameters=program.with_suffix(".safetensors"), threads=threads)
    calls["kina from PyTorch"] = functools.partial(twin, model.inputs[0].numpy())
    return calls, model.tolerance


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*workloads(), *VISION])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    ratios = []
    for name in options.names:
        calls, tolerance = prepare(name, options.threads)
        got, want = (timing.to_numpy(calls[each]()) for each in ("kina", "ort"))
        got = got[: len(want)]  # A model with random ops also gives its next seed.
        error = f"{timing.check(got, want, tolerance):.0e}" if tolerance else "see onnx_pieces"
        print(f"{name} (error {error})", end="")
        if options.rounds:
            timers = {who: functools.partial(timing.time_round, f) for who, f in calls.items()}
            times = timing.in_turns(timers, options.rounds)
            ratios.append(min(times["ort"], times.get("openvino", math.inf)) / times["kina"])
            print("".join(f", {who} {ms:.2f} ms" for who, ms in times.items()), end="")
            print(f", ratio {ratios[-1]:.2f}", end="")
        print(flush=True)
    if ratios:
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
