import pytest

from clmap.core.errors import InputError
from clmap.report.explain import explain
from clmap.report.explain_text import explanation_lines
from tests.report.logs import header, launch, untimed, write


def decision(run, number, **fields):
    return {"type": "decision", "run": run, "decision": number, "chooser": "home", **fields}


GUARDED = {
    "chooser": "svm",
    "features": {"num_mem": 3, "avg_work_size": 1048576.0, "mem_ratio": 0.123456},
    "path": [{"svm": "device", "answer": "gpu"}, {"svm": "cluster", "answer": "little"}],
    "predicted": "little@800:gpu",
    "runners_up": [
        {"config": "little@600:gpu", "time_s": 0.004, "energy_j": None},
        {"config": "big@800:gpu", "time_s": None, "energy_j": None},
    ],
    "guard": "the copy costs more than it saves",
}
RECORDS = [
    header("a", model={"path": "/models/xu3.npz", "source": "simulated"}),
    header("b"),
    decision("a", 1, **GUARDED),
    decision("b", 1, chooser="history"),
    launch(run="a", decision=1),
    launch(run="b", decision=1),
    {"type": "kernel", "run": "a", "kernel": "blur", "key": None, "features": None, "error": "no source"},
    decision("a", 2),
    untimed("blur", run="a", decision=2),
    untimed("blur", run="a", decision=2),
]


def shown(folder, records=RECORDS, **choice):
    return [" ".join(line.split()) for line in explanation_lines(explain(write(folder, records), **choice))]


def titles(lines):
    return [line for line in lines if line.startswith(("Launch", "Not shown"))]


def test_a_launch_with_its_path_runners_up_guard_and_features(tmp_path):
    assert shown(tmp_path, number=1) == [
        "Launch 1: gemm",
        "Ran at big@2000:cpu (on its home device)",
        "Reason home is best",
        "Cost 1 s, 2 J (measured)",
        "Goal energy, with policy auto",
        "Chosen by the four SVMs",
        "Predicted little@800:gpu (model xu3.npz, trained on simulated costs)",
        "SVM path device: gpu -> cluster: little",
        "Runners-up little@600:gpu: 4 ms, energy unknown (predicted)",
        "big@800:gpu",
        "Guard the copy costs more than it saves",
        "Features",
        "num_mem 3 avg_work_size 1,048,576 mem_ratio 0.1235",
    ]


def test_a_decision_belongs_to_its_own_process(tmp_path):
    assert "Chosen by this kernel's history of timings" in shown(tmp_path, number=2)


def test_of_two_kernels_with_one_name_the_decision_s_is_shown(tmp_path):
    kernels = [{"type": "kernel", "run": "a", "kernel": "gemm", "key": key} for key in "xy"]
    records = [*kernels, decision("a", 1, key="x"), launch(run="a", decision=1)]
    assert explain(write(tmp_path, records)).launches[0].kernel["key"] == "x"


def test_ways_to_pick_launches(tmp_path):
    assert titles(shown(tmp_path)) == ["Launch 2: gemm (the last of 2)", "Launch 4: blur (the last of 2)"]
    assert titles(shown(tmp_path, kernel="GE*")) == ["Launch 1: gemm", "Launch 2: gemm"]
    assert titles(shown(tmp_path, kernel="blur", number=1)) == ["Launch 3: blur"]


def test_a_kernel_that_was_not_analysed_or_timed(tmp_path):
    assert {"Not analysed no source", "Cost not sampled"} <= set(shown(tmp_path, kernel="blur"))


def test_a_log_of_launches_alone(tmp_path):
    lines = shown(tmp_path, [launch(f"k{n}", moved=True, bytes_moved=2000) for n in range(25)])
    assert "Ran at big@2000:cpu (moved from cpu, 2 kB copied)" in lines
    assert "Decision the log has no record of it" in lines
    assert len(titles(lines)) == 21 and lines[-1].startswith("Not shown: 5 launches")


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"kernel": "gem"}, "unknown kernel 'gem'. Did you mean 'gemm'"),
        ({"number": 5}, "no launch 5: the log has 4 launches"),
        ({"kernel": "blur", "number": 3}, "'blur' has 2 launches"),
    ],
)
def test_a_launch_that_is_not_there(tmp_path, choice, message):
    with pytest.raises(InputError, match=message):
        shown(tmp_path, **choice)
