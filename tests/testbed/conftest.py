import pytest

from clmap.testbed import charges


@pytest.fixture
def round_charges(monkeypatch):
    """For tests whose expected times are worked out by hand."""
    for name, time_s in {
        "COMMAND_S": 0,
        "START_S": 0.1,
        "KEEPER_S": 0.075,
        "ANALYSIS_S": 0.2,
        "WORKER_S": 0.5,
    }.items():
        monkeypatch.setattr(charges, name, time_s)
    monkeypatch.setattr(charges, "MODEL_S", 0.15)
