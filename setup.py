"""Maps the three data folders into the package, where they cannot shadow a program's own `models`."""

from setuptools import find_namespace_packages, setup

DATA = {f"clmap._data.{folder}": folder for folder in ("features", "models", "platforms")}

setup(
    packages=[*find_namespace_packages(include=["clmap", "clmap.*"], exclude=["*.__pycache__"]), *DATA],
    package_dir=DATA,
    package_data={"": ["*"]},
)
