"""Starting real MPI jobs from tests."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

MPIEXEC = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]))
needs_mpi = pytest.mark.skipif(not (MPIEXEC and find_spec("mpi4py")), reason="needs mpi4py and mpiexec")

# Open MPI refuses more ranks than cores unless it is told otherwise.
_SETTINGS = {
    "PYTHONPATH": os.pathsep.join(map(str, Path(__file__).parents[:2])),
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def mpiexec(ranks, *arguments, cwd=None, **environment):
    """Run Python with `arguments` on `ranks` ranks. A job that hangs is ended, and fails the test."""
    command = [MPIEXEC, "-n", str(ranks), sys.executable, *map(str, arguments)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=cwd, env=os.environ | _SETTINGS | environment, text=True, **pipes) as job:
        try:
            output, messages = job.communicate(timeout=400)
        except subprocess.TimeoutExpired:
            job.terminate()  # unlike a kill, this lets mpiexec end its ranks
            pytest.fail(f"the job hung:\n{job.communicate()[1]}")
    return subprocess.CompletedProcess(command, job.returncode, output, messages)
