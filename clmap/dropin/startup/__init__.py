"""On `PYTHONPATH` under `clmap run`, where there is more than one cluster to pin threads to."""
