"""Compiles the layer, and maps the data folders into the package, where they shadow no program's modules."""

import sys
import types
from pathlib import Path

from setuptools import Distribution, find_namespace_packages, setup
from setuptools.command.build_ext import build_ext

try:
    from setuptools.command.bdist_wheel import bdist_wheel
except ImportError:  # Debian 12's setuptools leaves this to the wheel package.
    from wheel.bdist_wheel import bdist_wheel

ROOT = Path(__file__).absolute().parent
DATA = {f"clmap._data.{folder}": folder for folder in ("features", "models", "platforms")}


class WithLayer(Distribution):
    def has_ext_modules(self):
        return True


class BuildLayer(build_ext):
    def run(self):
        # Without clmap's `__init__`, which would look for the layer.
        sys.modules["clmap"] = package = types.ModuleType("clmap")
        package.__path__ = [str(ROOT / "clmap")]
        from clmap.layer.build import build

        in_place = self.inplace or self.editable_mode
        build((ROOT if in_place else Path(self.build_lib)) / "clmap" / "layer" / "lib")


class ForAnyPython(bdist_wheel):
    """The layer links to no Python."""

    def get_tag(self):
        return "py3", "none", super().get_tag()[2]


setup(
    packages=[
        *find_namespace_packages(include=["clmap", "clmap.*"], exclude=["*.__pycache__", "clmap.layer.lib*"]),
        *DATA,
    ],
    package_dir=DATA,
    package_data={"": ["*"]},
    distclass=WithLayer,
    cmdclass={"build_ext": BuildLayer, "bdist_wheel": ForAnyPython},
)
