"""Progress, colours and help. Work lasts as long as a test likes, because it reads a pipe."""

import os
import pty
import re
import select
import signal
import subprocess

import numpy as np
import pytest
from harness import KINA, TIMEOUT_SECONDS, kina

WAITER = 'let _ = print("before") in let x = load<F32>("slow.npy") in let _ = print("after") in x'
HUGE = """!huge = tensor<100000000000000xf32>
func.func @main() -> !huge {
  %x = stablehlo.iota dim = 0 : !huge
  return %x : !huge
}"""
ESCAPE = r"\x1b\[[0-9;?]*[a-zA-Z]"


class Terminal:
    """Runs a shell's command line with a terminal as its output and error."""

    def __init__(self, folder, command, **settings):
        self.screen, device = pty.openpty()
        self.text = ""
        defaults = {"TERM": "xterm", "NO_COLOR": "", "KINA_CACHE": "off"}
        self.process = subprocess.Popen(
            ["sh", "-c", f'exec "$0" {command}', KINA],
            cwd=folder,
            env=os.environ | defaults | settings,
            stdin=subprocess.DEVNULL,
            stdout=device,
            stderr=device,
        )
        os.close(device)

    def read(self) -> bool:
        assert select.select([self.screen], [], [], TIMEOUT_SECONDS)[0], self.text
        try:
            self.text += os.read(self.screen, 4096).decode()
        except OSError:  # The command has ended.
            return False
        return True

    def wait_for(self, activity):
        while not re.search(rf"\[\d+ s\] {activity}", self.text):
            assert self.read(), self.text

    def finish(self, status=0) -> list[str]:
        """The rows that are left to see."""
        while self.read():
            pass
        os.close(self.screen)
        assert self.process.wait() == status, self.text
        rows = (row.split("\r\x1b[K")[-1] for row in self.text.split("\r\n"))
        return [re.sub(ESCAPE, "", row) for row in rows]


@pytest.fixture
def folder(tmp_path):
    os.mkfifo(tmp_path / "slow.npy")
    np.save(tmp_path / "x.npy", np.float32(7))
    (tmp_path / "waiter.kina").write_text(WAITER)
    (tmp_path / "wrong.kina").write_text("absent // note: quoted")
    (tmp_path / "huge.mlir").write_text(HUGE)
    return tmp_path


def feed(folder):
    (folder / "slow.npy").write_bytes((folder / "x.npy").read_bytes())


@pytest.mark.parametrize(
    ("rest", "activity"),
    [("", "running @main"), ("--target=ref", "interpreting @main"), ("| cat", "running @main")],
)
def test_progress_makes_way_for_prints(folder, rest, activity):
    terminal = Terminal(folder, f"run waiter.kina {rest}")
    terminal.wait_for(activity)
    feed(folder)
    assert terminal.finish() == ["EXEC @main", "before", "after", "f32=7", ""]


def test_progress_makes_way_for_an_error(folder):
    os.mkfifo(folder / "slow.kina")
    (folder / "main.kina").write_text('import "slow.kina"')
    terminal = Terminal(folder, "compile main.kina -o main.so")
    terminal.wait_for("compiling: parse")
    (folder / "slow.kina").write_text("absent")
    assert terminal.finish(1)[0] == "slow.kina:1:1: error: unknown name `absent`"


def test_a_signal_wipes_the_progress(folder):
    terminal = Terminal(folder, "bench waiter.kina")
    terminal.wait_for("timing @main")
    terminal.process.terminate()
    assert terminal.finish(-signal.SIGTERM) == [""]


@pytest.mark.parametrize(("rest", "settings"), [("2> errors", {}), ("", {"TERM": "dumb"})])
def test_progress_is_only_for_a_terminal(folder, rest, settings):
    """It has shown none by the time that a command which started later has."""
    plain = Terminal(folder, f"run waiter.kina --target=ref {rest}", **settings)
    while "before" not in plain.text:
        assert plain.read()
    capable = Terminal(folder, "run waiter.kina --target=ref")
    capable.wait_for("interpreting")
    for terminal in (capable, plain):
        terminal.process.terminate()
        terminal.finish(-signal.SIGTERM)
    assert plain.text == "EXEC @main\r\nbefore\r\n"
    assert not rest or (folder / "errors").read_text() == ""


@pytest.mark.parametrize(
    "command",
    ["check wrong.kina", "opt wrong.kina", "run", "run absent", "run huge.mlir --target=ref"],
)
def test_errors_are_coloured(folder, command):
    status = 2 if command == "run" else 1
    plain = kina(*command.split(), cwd=folder, env={"TERM": "xterm"}, status=status).stderr
    command += " > /dev/null"
    coloured = Terminal(folder, command)
    assert coloured.finish(status) == plain.split("\n")
    assert re.search(r"31merror:", coloured.text)
    assert "mnote:" not in coloured.text
    for settings in ({"NO_COLOR": "1"}, {"TERM": "dumb"}):
        terminal = Terminal(folder, command, **settings)
        terminal.finish(status)
        assert terminal.text == plain.replace("\n", "\r\n")


@pytest.mark.parametrize(
    "command", ["", "run", "bench", "compile", "check", "fmt", "lsp", "devices", "opt"]
)
def test_the_example_in_the_help_works(tmp_path, command):
    text = kina(*command.split(), "--help").stdout
    assert text == kina("help", *command.split()).stdout
    assert max(map(len, text.splitlines())) <= 100
    steps = text.split("example:\n")[1].split("  $ ")[1:]
    assert any(f"kina {command}" in step for step in steps)
    (tmp_path / "kina").symlink_to(KINA)
    settings = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "KINA_CACHE": "off"}
    for line, *shown in map(str.splitlines, steps):
        output = subprocess.check_output(line, shell=True, cwd=tmp_path, env=settings, text=True)
        assert not shown or output.splitlines() == [row.strip() for row in shown]
