"""The cache never changes a result."""

import stat

import pytest
from harness import kina

PROGRAM = """func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %y = stablehlo.OP %x, %x : tensor<f32>
  return %y : tensor<f32>
}"""


class Workspace:
    def __init__(self, folder):
        self.folder, self.cache = folder, folder / "cache"
        self.write("add")

    def write(self, op):
        (self.folder / "p.mlir").write_text(PROGRAM.replace("OP", op))

    def invoke(self, *arguments, **options):
        return kina(*arguments, cwd=self.folder, env={"KINA_CACHE": str(self.cache)}, **options)

    def run(self, *flags, file="p.mlir"):
        return self.invoke("run", file, "--input=f32=3", *flags).stdout.splitlines()[1:]

    def entries(self):
        """Each entry's inode, which changes when it is written again."""
        return {path: path.stat().st_ino for path in self.cache.glob("llvmcache-*")}


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


def test_a_second_run_uses_the_entry(workspace):
    assert workspace.run() == ["f32=6"]
    entries = workspace.entries()
    assert len(entries) == 1
    assert workspace.run("--threads=1") == ["f32=6"]
    assert workspace.entries() == entries
    assert stat.S_IMODE(workspace.cache.stat().st_mode) == 0o700
    assert workspace.invoke("run", "p.mlir", status=1).stderr.startswith("p.mlir:1:1: error:")


def test_the_source_and_the_options_are_in_the_key(workspace):
    assert workspace.run() == ["f32=6"]
    workspace.write("multiply")
    assert workspace.run() == ["f32=9"]
    assert workspace.run("--grad=0") == ["f32=9", "f32=6"]
    assert workspace.run("--constant=0") == ["f32=9"]
    assert workspace.run("--no-memory-reuse") == ["f32=9"]
    assert len(workspace.entries()) == 5


def test_imported_files_are_checked(workspace):
    (workspace.folder / "main.kina").write_text('import "middle.kina"')
    middle = 'let m = import "p.mlir" in\nfn(x: F32) { m.main(x) + BIAS }'
    (workspace.folder / "middle.kina").write_text(middle.replace("BIAS", "1.0"))
    assert workspace.run(file="main.kina") == ["f32=7"]
    entries = workspace.entries()
    assert workspace.run(file="main.kina") == ["f32=7"]
    assert workspace.entries() == entries
    workspace.write("multiply")
    assert workspace.run(file="main.kina") == ["f32=10"]
    (workspace.folder / "middle.kina").write_text(middle.replace("BIAS", "2.0"))
    assert workspace.run(file="main.kina") == ["f32=11"]


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], bytes.swapcase])
def test_a_damaged_entry_is_compiled_again(workspace, damage):
    workspace.run()
    [entry] = workspace.entries()
    intact = entry.read_bytes()
    entry.write_bytes(damage(intact))
    assert workspace.run() == ["f32=6"]
    assert entry.read_bytes() == intact


def test_a_folder_that_others_can_write_is_not_used(workspace):
    workspace.cache.mkdir()
    workspace.cache.chmod(0o777)
    assert "others can write" in workspace.invoke("run", "p.mlir", "--input=f32=3").stderr
    assert not workspace.entries()
