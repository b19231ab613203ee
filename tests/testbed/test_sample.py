"""`auto`'s scores on a sample of the open scenarios. When one rises, move its bound to just short of it."""

from clmap.testbed import catalogue, policies, scores, tables

AT_LEAST = {"third run, mean": 0.665, "third run, worst": 0.26}
AT_MOST = {
    "over own settings, worst": 1.33,
    "wrong verdicts": 0.05,
    "deadline energy, mean": 1.18,
    "late frames, worst": 0.034,
}


def test_no_score_has_fallen():
    results = [scores.judge(entry.make(), policies.core, tunes=False) for entry in catalogue.pick()[::9]]
    found = tables.figures(results)
    assert not {name: found[name] for name, least in AT_LEAST.items() if found[name] < least}
    assert not {name: found[name] for name, most in AT_MOST.items() if found[name] > most}
