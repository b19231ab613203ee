from types import SimpleNamespace

from clmap.analysis import cache
from clmap.mapper.program.targets import Targets
from clmap.mapper.program.workers import Job


class StarvedWorker:
    def __init__(self):
        self.keys = []

    def submit(self, function, *arguments):
        self.keys.append(arguments[-1])
        return Job(function, *arguments)


def test_what_the_last_run_s_helper_finishes_counts_though_this_run_s_own_job_has_not(tmp_path):
    home, other = (SimpleNamespace(number=n, name=f"{tmp_path} {n}") for n in (0, 1))
    targets, worker = Targets(None, None, {}), StarvedWorker()
    assert not any(targets._pair(home, other, worker).done for _ in range(2))
    (key,) = worker.keys
    cache.store(key, True, {})
    assert targets._pair(home, other, worker).done and targets.lend_bytes(home, other) > 0
