"""What the engine's benchmarks share. It does not import clmap, which would map them."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

POCL, INTEL = "Portable", "Intel"
CLMAP = [sys.executable, str(Path(sys.executable).with_name("clmap"))]


def isolated(folder: str) -> dict[str, str]:
    """Variables for an empty state and an empty sysfs, with both drivers visible to any loader."""
    vendors = Path(folder, "vendors")
    vendors.mkdir(exist_ok=True)
    pyopencl = find_spec("pyopencl")
    assert pyopencl and pyopencl.origin
    for path in [
        *Path("/etc/OpenCL/vendors").glob("pocl*.icd"),
        Path(pyopencl.origin).with_name(".libs") / "intel.icd",
    ]:
        shutil.copy(path, vendors)
    return {
        **dict.fromkeys(("CLMAP_STATE_DIR", "CLMAP_SYSFS_ROOT", "TMPDIR"), folder),
        "OCL_ICD_VENDORS": str(vendors),
        "PYTHONWARNINGS": "ignore",
        # An install has its bytecode.
        "PYTHONDONTWRITEBYTECODE": "",
    }


def c_program(name: str) -> str:
    """Compiles NAME.c into the folder of `isolated`, once."""
    program, source = Path(os.environ["CLMAP_STATE_DIR"], name), Path(__file__).with_name(f"{name}.c")
    if not program.exists():
        subprocess.run(["cc", "-O2", source, "-lOpenCL", "-pthread", "-o", program], check=True)
    return str(program)
