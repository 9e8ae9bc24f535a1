"""Jobs under each launcher, and ranks that do not keep in step.

KINA_OPENMPI5 names the prefix of an Open MPI 5. Without it, only the system's Open MPI is tested.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import KINA, environment, kina, run_process
from mpi_jobs import MPIRUN
from tools import need

SUM = "handle allSum(rank() + 1) with mpi"
ON_THIS_MACHINE = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}


@pytest.fixture(params=["mpirun4", "mpirun5", "prterun"])
def launcher(request) -> list:
    if request.param == "mpirun4":
        need("mpirun")
        return [MPIRUN]
    if "KINA_OPENMPI5" not in os.environ:
        pytest.skip("needs KINA_OPENMPI5")
    program = Path(os.environ["KINA_OPENMPI5"], "bin", request.param.removesuffix("5"))
    options = "--allow-run-as-root --timeout 120"
    return [program, *options.split()]


def launch(launcher: list, *programs: list, status: int = 0) -> subprocess.CompletedProcess:
    """One rank for each program."""
    ranks = [word for program in programs for word in (":", "-n", 1, *program)][1:]
    shares = [] if launcher == [MPIRUN] else ["--map-by", ":oversubscribe"]
    settings = environment(ON_THIS_MACHINE | {"PYTHONPATH": os.pathsep.join(sys.path)})
    words = [*launcher, *shares, *ranks]
    return run_process(words, stdin=subprocess.DEVNULL, env=settings, status=status)


def running(folder: Path, text: str, *flags: str) -> list:
    path = folder / f"{len(list(folder.iterdir()))}.kina"
    path.write_text(text)
    return [KINA, "run", path, *flags]


def test_ranks_sum_with_the_launchers_own_library(launcher, tmp_path):
    assert launch(launcher, *[running(tmp_path, SUM)] * 3).stdout == "EXEC @main\ni32=6\n"


@pytest.mark.parametrize("launcher", ["prterun"], indirect=True)
def test_the_variables_of_srun(launcher, tmp_path):
    """Like `srun --mpi=pmix`, `prterun` is a PMIx server that sets none of Open MPI's variables."""

    def task(count: int) -> list:
        slurm = [f"SLURM_STEP_NUM_TASKS={count}", f"SLURM_STEP_TASKS_PER_NODE={count}(x1)"]
        return ["env", "-u", "PRTE_LAUNCHED", *slurm, *running(tmp_path, SUM)]

    assert launch(launcher, task(2), task(2)).stdout == "EXEC @main\ni32=3\n"
    assert (
        "rank 0 of 3, but MPI says rank 0 of 2"
        in launch(launcher, task(3), task(3), status=1).stderr
    )


def test_variables_that_mpi_contradicts_are_an_error(tmp_path):
    stale = {"OMPI_COMM_WORLD_SIZE": "2", "OMPI_MCA_ess_singleton_isolated": "1"}
    done = kina(*running(tmp_path, SUM)[1:], env=stale | ON_THIS_MACHINE, status=1)
    assert "the launcher says that this is rank 0 of 2, but MPI says rank 0 of 1" in done.stderr


def test_different_programs_are_an_error(launcher, tmp_path, target):
    texts = [f"fn(x: F32) {{ handle allSum(x * {n}.0) with mpi }}" for n in (2, 3)]
    programs = [running(tmp_path, text, "--input=1", f"--target={target}") for text in texts]
    done = launch(launcher, *programs, status=1)
    assert "another runs a different one" in done.stderr
    assert "f32=" not in done.stdout


@pytest.mark.parametrize("launcher", ["mpirun4", "mpirun5"], indirect=True)
def test_a_rank_that_ends_before_any_has_joined(launcher, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    # The pipe closes when the second rank ends.
    late = ["sh", "-c", f'cat {pipe}; exec "$@"', "sh", *running(tmp_path, SUM)]
    errors = launch(launcher, late, ["sh", "-c", f"exec true >{pipe}"], status=1).stderr
    assert "but another has ended" in errors or "exiting improperly" in errors


SCRIPT = """
import kina, sys
total = kina.compile("fn(x: I32) { handle allSum(x) with mpi }", threads=1)
double = kina.compile("fn(x: I32) { handle allSum(x + x) with mpi }", threads=1)
assert (total(1), double(1)) == (2, 4)
exec(sys.argv[1])
"""


@pytest.mark.parametrize(
    ("other", "message"),
    [("pass", "another has ended"), ("double(1)", "another runs a different one")],
)
def test_calls_out_of_step_are_an_error(launcher, other, message):
    programs = [[sys.executable, "-c", SCRIPT, last] for last in ("total(1)", other)]
    assert message in launch(launcher, *programs, status=1).stderr


@pytest.mark.parametrize("launcher", ["mpirun5", "prterun"], indirect=True)
@pytest.mark.parametrize("options", [[], ["--bind-to", "hwthread"]])
def test_only_a_default_binding_is_widened(launcher, tmp_path, options):
    """The rank is asked for its cores while it waits for its program."""
    os.mkfifo(pipe := tmp_path / "program.kina")
    script = f'"$0" run {pipe} & exec 3>{pipe}; grep Cpus_allowed: /proc/$!/status; echo 1 >&3'
    done = launch([*launcher, *options], ["sh", "-c", script + "; exec 3>&-; wait", KINA])
    cores = int(done.stdout.split()[1].replace(",", ""), 16).bit_count()
    assert cores == (1 if options else len(os.sched_getaffinity(0)))
