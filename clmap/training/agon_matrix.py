"""The simulator's matrix, on which the shipped Agon networks are trained."""

import numpy as np

from clmap.agon.measurements import Measurements
from clmap.core.files import shipped
from clmap.training.table import read_tables


def simulated_measurements() -> Measurements:
    """Each kernel and size on each XU3 configuration: its speed over its geometric mean on all of them."""
    rows = read_tables([shipped("features") / "odroid-xu3.csv"]).rows
    configs = list(max(rows, key=lambda row: len(row.samples)).samples)
    complete = [row for row in rows if len(row.samples) == len(configs)]
    log_time = np.log([[row.samples[config].time_s for config in configs] for row in complete])
    speeds = np.exp(log_time.mean(axis=1, keepdims=True) - log_time)
    return Measurements("odroid-xu3 (simulated)", speeds, tuple(map(str, configs)))
