"""Logs written by hand, so that every expected total is known."""

import json


def launch(kernel="gemm", **fields):
    """A launch with only the fields that the public interface promises."""
    return {
        "type": "launch",
        "kernel": kernel,
        "goal": "energy",
        "policy": "auto",
        "config": "big@2000:cpu",
        "device": "cpu",
        "home_device": "cpu",
        "moved": False,
        "reason": "home is best",
        "bytes_moved": 0,
        "time_s": 1.0,
        "energy_j": 2.0,
        "source": "measured",
        **fields,
    }


def untimed(kernel="gemm", **fields):
    return launch(kernel, time_s=None, energy_j=None, source=None, **fields)


def simulated(kernel="gemm", **fields):
    baseline = {"baseline": "big@2000:gpu-big", "baseline_time_s": 0.5, "baseline_energy_j": 8.0}
    return launch(kernel, **{"source": "simulated", **baseline, **fields})


def header(run="a", **fields):
    return {
        "type": "header",
        "run": run,
        "format": "clmap-log",
        "version": 1,
        "pid": 41,
        "started": 1000.0,
        "argv": ["app.py"],
        "platform": {"name": "board", "clusters": [], "devices": []},
        "simulated": False,
        "model": None,
        "dry_run": False,
        **fields,
    }


def closing(run="a", wall_s=10.0, overhead_s=0.2):
    return {"type": "summary", "run": run, "launches": 1, "wall_s": wall_s, "overhead_s": overhead_s}


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def write(folder, records, name="run.jsonl"):
    path = folder / name
    path.write_text(lines(records))
    return path
