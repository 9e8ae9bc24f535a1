"""Whether Kina agrees with ONNX Runtime on models that magnify rounding.

Dynamic quantisation turns a last bit into another integer, and Kokoro takes the phases of a
spectrum that is only rounding noise where it is unvoiced. Comparing whole results then shows
nothing, as ONNX Runtime's own change as much when its weights change by one unit in the last place.

So each model is also cut before every op that magnifies. A piece starts from ONNX Runtime's values,
and must reach the next cuts with ONNX Runtime's values:

    x -> Conv -> Round -> y      becomes      x -> Conv -> t        t, as given -> Round -> y

Every node is in some piece. The study fails if one piece is off.
"""

import argparse
import copy

import kina
import numpy as np
import onnx
from onnx import helper, numpy_helper

from bench.studies.onnx_models import Inputs, workloads
from bench.support import timing

# Steps, which one unit can cross, and what leads to an angle: Kokoro sums its pitch into phases of
# thousands of radians for a sine, and takes the angles of its STFT's results.
CUT_BEFORE = ("DynamicQuantizeLinear", "DynamicQuantizeLSTM", "Round", "Floor", "CumSum", "Sin")
CUT_AFTER = ("STFT", "DynamicQuantizeLSTM")
TOLERANCE, NUDGES = 1e-4, 4


def run_peer(model: onnx.ModelProto, inputs: Inputs, optimises: bool = False) -> Inputs:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    if not optimises:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    results = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)
    return {each.name: x for each, x in zip(model.graph.output, results, strict=True)}


def run_kina(model: onnx.ModelProto, inputs: Inputs) -> Inputs:
    return dict(kina.compile(model.SerializeToString()).run(inputs))


def nudged(model: onnx.ModelProto, seed: int) -> onnx.ModelProto:
    """With each element of each bias one unit in the last place higher or lower."""
    model, rng = copy.deepcopy(model), np.random.default_rng(seed)
    for weight in model.graph.initializer:
        if weight.data_type == onnx.TensorProto.FLOAT and weight.name.endswith("bias"):
            bias = numpy_helper.to_array(weight)
            moved = np.nextafter(bias, rng.choice([-np.inf, np.inf], bias.shape).astype(bias.dtype))
            weight.CopyFrom(numpy_helper.from_array(moved, weight.name))
    return model


def difference(got: np.ndarray, want: np.ndarray) -> float:
    is_alike = got.shape == want.shape
    return timing.relative_error(got.reshape(-1), want.reshape(-1)) if is_alike else np.inf


def compare_whole(model: onnx.ModelProto, inputs: Inputs, want: np.ndarray) -> bool:
    """Prints the differences, and tells whether Kina's result is finite."""
    own = run_kina(model, inputs)
    for who, results in {
        "Kina": own,
        "ONNX Runtime, optimised": run_peer(model, inputs, optimises=True),
        **{f"ONNX Runtime, nudge {i}": run_peer(nudged(model, i), inputs) for i in range(NUDGES)},
    }.items():
        got = results[model.graph.output[0].name]
        off = f"{got.size / want.size - 1:+.1%} in length"
        print(f"  whole, {who}: {off if got.size != want.size else f'{difference(got, want):.2g}'}")
    return all(np.isfinite(each).all() for each in own.values())


def with_cuts_as_outputs(model: onnx.ModelProto) -> onnx.ModelProto:
    model = copy.deepcopy(model)
    nodes = model.graph.node
    made = {name for node in nodes for name in node.output}
    cuts = [node.input[0] for node in nodes if node.op_type in CUT_BEFORE]
    cuts += [node.output[0] for node in nodes if node.op_type in CUT_AFTER]
    model.graph.output.extend(
        onnx.ValueInfoProto(name=name) for name in dict.fromkeys(cuts) if name in made
    )
    return model


def in_pieces(model: onnx.ModelProto, values: Inputs) -> tuple[onnx.ModelProto, Inputs]:
    """A model whose nodes read new inputs in place of the outputs `values`, and those inputs."""
    model = copy.deepcopy(model)
    given = {}
    for node in model.graph.node:
        for i, name in enumerate(node.input):
            if name in values:
                node.input[i] = f"given {name}"
                given[node.input[i]] = values[name]
    model.graph.input.extend(
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in given.items()
    )
    return model, given


def compare_pieces(model: onnx.ModelProto, inputs: Inputs, values: Inputs) -> bool:
    pieces, given = in_pieces(model, values)
    results = run_kina(pieces, inputs | given)
    errors = {name: difference(results[name], want) for name, want in values.items()}
    worst = max(errors, key=lambda name: np.nan_to_num(errors[name], nan=np.inf))
    print(f"  {len(errors)} pieces: at most {errors[worst]:.1e}, in {worst}")
    return errors[worst] <= TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=["minilm_int8", "kokoro", "kokoro_int8"])
    agrees = True
    for name in parser.parse_args().names:
        print(name)
        work = workloads()[name]
        model = onnx.load(work.file())
        opened = with_cuts_as_outputs(model)
        values = run_peer(opened, work.inputs)
        agrees &= compare_whole(model, work.inputs, values[model.graph.output[0].name])
        agrees &= compare_pieces(opened, work.inputs, values)
    return int(not agrees)


if __name__ == "__main__":
    raise SystemExit(main())
