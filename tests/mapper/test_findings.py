import time

from clmap.analysis import cache
from clmap.mapper.program.driver_jobs import find_once
from clmap.mapper.program.findings import Finding


class StarvedWorker(list):
    def hurry(self, job, *, is_first):
        self.append(job)


def test_what_the_last_run_s_helper_finishes_counts_though_this_run_s_own_job_has_not(tmp_path):
    finding, worker = Finding(key := cache.digest(str(tmp_path)), "works_in_place"), StarvedWorker()
    for _ in range(2):
        finding.begin(worker)
    assert worker == [finding.job] and not finding.is_known()
    cache.store(key, False, {})
    time.sleep(0.06)
    assert finding.is_known() and finding.job.result is False


def test_a_worker_does_not_find_again_what_is_stored(tmp_path):
    key = cache.digest(str(tmp_path))
    cache.store(key, {"kernel": "reason"}, {})
    assert find_once(key, "differences") == {"kernel": "reason"}
