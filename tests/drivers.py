"""The real OpenCL devices that tests run on.

`scripts/test` installs three drivers. `scripts/check-drivers` adds rusticl and the current PoCL, and names in
TEST_DRIVERS the two that launches are to move between.
"""

import os
import platform

import pyopencl as cl
import pytest

POCL = "Portable Computing Language"
INTEL = "Intel(R) OpenCL"
OCLGRIND = "Oclgrind"
PAIR = tuple(os.environ.get("TEST_DRIVERS", "pocl intel").split())


def only_with_intel(why):
    return pytest.mark.skipif("intel" not in PAIR, reason=f"it needs Intel's driver in the pair: {why}")


def pocl():
    return _device(POCL, needed_in_ci=True)


def intel():
    return _device(INTEL, needed_in_ci=True)


def rusticl():
    return _device("rusticl", needed_in_ci=False, script="with-rusticl")


def current_pocl():
    if (device := pocl()).driver_version.startswith(("1.", "3.")):
        pytest.skip("the current PoCL is not installed; scripts/with-current-pocl provides it where it can")
    return device


def named(name):
    return {"pocl": pocl, "current-pocl": current_pocl, "intel": intel, "rusticl": rusticl}[name]()


def pair(home):
    """The device of that name in `PAIR`, and then the other."""
    return named(home), named(PAIR[1 - PAIR.index(home)])


def pocl_first():
    """For tests that need PoCL as home."""
    return pair(next(name for name in PAIR if name.endswith("pocl")))


def oclgrind():
    return _device(OCLGRIND, needed_in_ci=False)


def environment(device, **variables):
    """The environment for a child process in which `create_some_context` picks `device`."""
    driver = device.platform
    choice = str(cl.get_platforms().index(driver))
    # pyopencl 2022.3 refuses a choice of device where there is only one.
    if len(driver.get_devices()) > 1:
        choice += f":{driver.get_devices().index(device)}"
    inherited = {name: value for name, value in os.environ.items() if name != "PYOPENCL_TEST"}
    return {**inherited, "PYOPENCL_CTX": choice, **{name: str(value) for name, value in variables.items()}}


def _device(driver_name, *, needed_in_ci, script="test"):
    try:
        drivers = cl.get_platforms()
    except cl.LogicError:
        drivers = []
    for driver in drivers:
        if driver.name == driver_name:
            for device in driver.get_devices():
                if device.type & cl.device_type.CPU or driver_name == "rusticl":
                    return device
    reason = f"the {driver_name} driver is not installed; scripts/{script} provides it where it can"
    # A skip would let CI pass without ever moving a launch.
    if needed_in_ci and os.environ.get("CI") == "true" and platform.machine() == "x86_64":
        pytest.fail(reason)
    pytest.skip(reason)
