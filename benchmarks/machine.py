"""What the engine's benchmarks share. It does not import clmap, which would map them."""

import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

POCL, INTEL = "Portable", "Intel"
CLMAP = [sys.executable, "-W", "ignore", str(Path(sys.executable).with_name("clmap"))]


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
    return {"CLMAP_STATE_DIR": folder, "CLMAP_SYSFS_ROOT": folder, "OCL_ICD_VENDORS": str(vendors)}
