"""Maps the three data folders into the package, where they cannot shadow a program's own `models`."""

from setuptools import find_packages, setup

DATA = {f"clmap._data.{folder}": folder for folder in ("features", "models", "platforms")}

setup(
    packages=[*find_packages(include=["clmap", "clmap.*"]), *DATA],
    package_dir=DATA,
    package_data={"": ["*.cl", "*.css", "*.csv", "*.js", "*.json", "*.npz", "*.pyi", "*.toml", "py.typed"]},
)
