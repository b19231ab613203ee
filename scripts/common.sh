# shellcheck shell=bash
# What setup, test, check-debian and CI share. Source it from the top of the checkout.

# clmap's dependencies as Debian 12 packages them, for machines that PyPI has no wheels for.
DEBIAN_PACKAGES=(
    clang-14 gcc libc6-dev python3-click python3-joblib python3-llvmlite python3-mako python3-matplotlib
    python3-numpy python3-platformdirs python3-pyopencl python3-rich python3-scipy python3-setuptools
    python3-sklearn python3-markupsafe python3-tomlkit python3-venv python3-wheel
)
DEBIAN_TEST_PACKAGES=(python3-hypothesis python3-munkres python3-pytest python3-pytest-xdist)
# PoCL links each kernel with ld.
POCL_PACKAGES=(binutils pocl-opencl-icd)
# PoCL's package brings no loader, which all but pyopencl's wheel need. A vendor's library must not be replaced.
grep -qsa 'libOpenCL\.so\.1' /etc/ld.so.cache || POCL_PACKAGES+=(ocl-icd-libopencl1)
# For tests/layer: the sanitizers and libFuzzer, Khronos' headers, and the compiler that 32-bit boards use.
LAYER_TEST_PACKAGES=(clang-14 gcc libc6-dev libclang-rt-14-dev llvm-14 ocl-icd-opencl-dev opencl-c-headers)
# Programs that tests/compat runs under clmap.
COMPAT_PACKAGES=(clblast-tests clpeak ffmpeg g++)

VENV=.venv
export PIP_DISABLE_PIP_VERSION_CHECK=1

say() { printf '==> %s\n' "$*" >&2; }
die() { printf 'error: %s\n' "$*" >&2; exit 1; }

is_x86() { [[ $(uname -m) == x86_64 ]]; }
is_32_bit() { [[ $(getconf LONG_BIT) == 32 ]]; }

as_root() {
    if ((EUID == 0)); then "$@"; else sudo -n "$@"; fi
}

# Installs those of the packages that are missing. Fails, without asking for a password, where it may not.
apt_install() {
    local package missing=()
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    command -v apt-get >/dev/null && as_root true 2>/dev/null || return 1
    say "Installing ${missing[*]}"
    # One unreachable source fails the update, and the others may still have the packages.
    as_root apt-get update -qq || true
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}" >/dev/null
}

apt_require() {
    apt_install "$@" || die "could not install with apt. As root, run: apt-get install $*"
}

has_environment() { "$VENV/bin/python" -m pip --version >/dev/null 2>&1; }

make_environment() {
    local python=${PYTHON:-python3}
    has_environment && return
    command -v "$python" >/dev/null || apt_require python3 python3-venv
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        die "clmap needs Python 3.11 or later, and found $("$python" -V). Name another in PYTHON."
    say "Making the environment in $VENV"
    # Debian keeps ensurepip in a package of its own.
    if "$python" -c 'import ensurepip' 2>/dev/null || apt_install python3-venv; then
        "$python" -m venv --clear "$VENV"
    elif "$python" -m pip --version >/dev/null 2>&1; then
        "$python" -m venv --clear --without-pip "$VENV"
        "$python" -m pip --python "$VENV/bin/python" install --quiet pip
    else
        die "$python has neither venv nor pip. As root, run: apt-get install python3-venv"
    fi
}

# install_from_wheels [EXTRAS]
install_from_wheels() {
    make_environment
    say "Installing clmap${1:+ with its $1 extras}"
    "$VENV/bin/python" -m pip install --quiet --editable ".${1:+[$1]}"
}

# docs/install.md gives these same steps.
install_on_debian_packages() {
    apt_require "${DEBIAN_PACKAGES[@]}"
    has_environment || /usr/bin/python3 -m venv --clear --system-site-packages "$VENV"
    say "Installing clmap over Debian's packages"
    "$VENV/bin/python" -m pip install --quiet --no-deps --no-build-isolation "$@" .
}

has_driver() {
    "$VENV/bin/python" -c '
import sys, pyopencl
sys.exit(not any(driver.get_devices() for driver in pyopencl.get_platforms()))' 2>/dev/null
}

# Intel's wheel comes with an .icd file that names a wrong path. pyopencl's wheel has a loader that also
# reads the .icd files beside it, so one put there needs neither root nor a variable.
register_intel_driver() {
    "$VENV/bin/python" - <<'PYTHON'
import importlib.util, pathlib, sys

library = pathlib.Path(sys.prefix, "lib", "libintelocl.so")
beside_loader = pathlib.Path(importlib.util.find_spec("pyopencl").origin).with_name(".libs")
if library.exists() and beside_loader.is_dir():
    (beside_loader / "intel.icd").write_text(f"{library}\n")
PYTHON
}

# install_for_tests [MORE_EXTRAS]: once for a script and those that it calls, since it compiles the layer.
install_for_tests() {
    [[ ${INSTALLED_FOR_TESTS:-} == "$PWD/$VENV" ]] && return
    export INSTALLED_FOR_TESTS=$PWD/$VENV
    if is_32_bit; then
        install_on_debian_packages --editable
        apt_require "${DEBIAN_TEST_PACKAGES[@]}"
    else
        install_from_wheels "agon,compat,test${1:+,$1}"
        register_intel_driver
    fi
    # The tests start clmap hundreds of times, perhaps where Python is told to keep no bytecode.
    "$VENV/bin/python" -m compileall -q clmap
    apt_install "${POCL_PACKAGES[@]}" ||
        say "Tests that need PoCL may skip. As root, run: apt-get install ${POCL_PACKAGES[*]}"
    # A library that takes raw handles, for one test.
    apt_install libclblast1 || true
    if is_x86; then
        apt_install "${LAYER_TEST_PACKAGES[@]}" "${COMPAT_PACKAGES[@]}" ||
            say "Some tests will skip. As root, run: apt-get install ${LAYER_TEST_PACKAGES[*]} ${COMPAT_PACKAGES[*]}"
    fi
}

run_pytest() {
    # A shell starts background jobs with SIGINT ignored, and some tests press Ctrl-C.
    exec env --default-signal=INT "$VENV/bin/python" -m pytest --numprocesses 2 --dist loadfile "$@"
}

# run_example SOURCE PROGRAM: an example also passes where nothing is mapped, so this looks at its summary.
run_example() {
    say "Running $1 on the simulated Odroid-XU3, for least energy"
    local output status=0
    output=$("$VENV/bin/clmap" run --platform odroid-xu3 --goal energy --summary "$2" 2>&1) || status=$?
    echo "$output"
    [[ $status == 0 && $output =~ (big|little)@[0-9]+: ]] || die "$1 was not mapped. See $VENV/bin/clmap doctor"
}

# Where only wheels could be installed, a C program finds no loader or no driver. This lends it pyopencl's.
borrow_loader() {
    local libraries
    libraries=$(echo "$(realpath "$VENV")"/lib/python*/site-packages/pyopencl/.libs)
    mkdir -p "$VENV/loader"
    ln -sf "$libraries"/libOpenCL*.so* "$VENV/loader/libOpenCL.so.1"
    LD_LIBRARY_PATH=$(realpath "$VENV/loader"):$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    export LD_LIBRARY_PATH
    compgen -G "$libraries/*.icd" >/dev/null && export OCL_ICD_VENDORS=$libraries
    say "C programs find no driver by themselves, so the example gets pyopencl's loader, from $VENV/loader"
}

run_examples() (
    run_example examples/edges.py examples/edges.py
    "$VENV/bin/python" -m clmap.layer.build --program examples/saxpy.c --into "$VENV/examples"
    "$VENV/examples/saxpy" >/dev/null 2>&1 || borrow_loader
    run_example examples/saxpy.c "$VENV/examples/saxpy"
)
