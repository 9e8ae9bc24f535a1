"""`kina bench --trace`."""

import itertools
import json
from collections import defaultdict

import pytest
from harness import kina

LAYERS = """fn(x: tensor<F32, [512, 512]>, w: tensor<F32, [512, 512]>) {
  fold(3, x, fn(i, x) { tanh(x @ w) })
}"""


def trace_of(tmp_path, text: str, *flags) -> tuple:
    """The events, and what the command printed."""
    (source := tmp_path / "modèle.kina").write_text(text)
    done = kina("bench", source, f"--trace={tmp_path / 'trace.json'}", *flags)
    return json.loads((tmp_path / "trace.json").read_text())["traceEvents"], done


def spans(events: list[dict], category: str) -> list[dict]:
    return [event for event in events if event.get("cat") == category]


def within(events: list[dict], outer: dict) -> list[dict]:
    end = outer["ts"] + outer["dur"]
    return [each for each in events if outer["ts"] <= each["ts"] <= each["ts"] + each["dur"] <= end]


def test_calls_hold_kernels_and_kernels_hold_each_task_once(tmp_path):
    events, done = trace_of(tmp_path, LAYERS, "--threads=3", "--json")
    calls, kernels, tasks = (spans(events, name) for name in ("call", "kernel", "tasks"))
    rows = json.loads(done.stdout)["kernels"]
    assert {call["name"] for call in calls} == {"@main"}
    assert sum(len(within(kernels, call)) for call in calls) == len(kernels)
    for call in calls:
        inside = within(kernels, call)
        assert len(inside) == sum(row["runs"] for row in rows)
        products = [kernel for kernel in inside if kernel["name"].startswith("contract")]
        assert [product["args"]["flops"] for product in products] == [2 * 512**3] * 3
        assert {product["args"]["source"] for product in products} == {"modèle.kina:2:30"}

    assert sum(len(within(tasks, kernel)) for kernel in kernels) == len(tasks) > len(kernels)
    for kernel in kernels:
        done_so_far = 0
        for part in sorted(within(tasks, kernel), key=lambda part: part["args"]["first_task"]):
            assert (part["name"], part["args"]["first_task"]) == (kernel["name"], done_so_far)
            done_so_far += part["args"]["task_count"]

    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert {names[event["tid"]] for event in calls + kernels} == {"caller"}
    by_thread = defaultdict(list)
    for part in sorted(tasks, key=lambda part: part["ts"]):
        by_thread[names[part["tid"]]].append(part)
    assert "worker 1" in by_thread
    assert by_thread.keys() <= {"caller", "worker 1", "worker 2"}
    for parts in by_thread.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(parts))


@pytest.mark.parametrize(("steps", "is_cut"), [(1000, False), (260_000, True)])
def test_every_run_of_a_tiny_kernel_is_there_up_to_a_limit(tmp_path, steps, is_cut):
    text = f"fn(x: tensor<F32, [64]>) {{ fold({steps}, x, fn(i, x) {{ x / sum(x) }}) }}"
    events, done = trace_of(tmp_path, text, "--input=64xf32=1", "--json")
    each_call = sum(row["runs"] for row in json.loads(done.stdout)["kernels"])
    assert each_call >= steps
    expected = 250_000 if is_cut else each_call * len(spans(events, "call"))
    assert len(spans(events, "kernel")) == expected
    assert ("the trace has the first 250000 of" in done.stderr) == is_cut


def test_only_a_library_that_is_profiled_can_be_traced(tmp_path):
    (tmp_path / "m.kina").write_text(LAYERS)
    for is_profiled in (False, True):
        profile = f"--profile={str(is_profiled).lower()}"
        kina("compile", "m.kina", profile, "-o", "m.so", cwd=tmp_path)
        assert (b"_traced" in (tmp_path / "m.so").read_bytes()) == is_profiled
        done = kina("bench", "m.so", "--trace=t.json", cwd=tmp_path)
        assert ("must be compiled with --profile" in done.stderr) != is_profiled
        events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
        assert bool(spans(events, "kernel")) == is_profiled


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--trace=no/t.json"], 1, "cannot write 'no/t.json'"),
        (["--trace=t.json", "--target=ref"], 1, "--trace needs --target=cpu"),
        (["--trace=t.json", "--target=vulkan"], 1, "for a GPU's kernels, use --profile"),
        (["--trace="], 2, "needs the name of a file"),
    ],
)
def test_refusals(tmp_path, flags, status, message):
    text = "fn(x: tensor<F32, [64]>) { x * x }"
    assert message in kina("bench", "-", *flags, input=text, cwd=tmp_path, status=status).stderr
    assert not list(tmp_path.iterdir())


def test_no_call_prints_and_the_results_are_those_of_a_first_call(tmp_path):
    text = 'fn(state calls: I32) { let _ = print("hello") in (calls, calls + 1) }'
    _, done = trace_of(tmp_path, text, "--expected_output=i32=0", "--expected_output=i32=1")
    assert "hello" not in done.stdout
