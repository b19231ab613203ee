"""Deadlines, whole-run energy and `clmap compare`, on whole processes."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from clmap.core.cost import Goal
from clmap.core.errors import InputError
from clmap.core.settings import Settings
from clmap.report import units
from tests import drivers, paced
from tests.engine.rig import device_id, read_log
from tests.hardware import boards, trees

PREAMBLE = """
import sys, time, numpy as np, clmap as cl
queue = cl.CommandQueue(context := cl.create_some_context(interactive=False))
program = cl.Program(context, '''
kernel void grey(global const uchar4 *in, global float *out) {
    out[get_global_id(0)] = in[get_global_id(0)].x;
}
kernel void blur(global const float *in, global float *out) {
    int i = get_global_id(0); float sum = 0;
    for (int k = 0; k < 9; k++) sum += in[clamp(i + k - 4, 0, 307199)];
    out[i] = sum / 9;
}''').build()
grey, blur, host = program.grey, program.blur, np.zeros(307200, np.float32)
a, b, c = (cl.Buffer(context, cl.mem_flags.READ_WRITE, host.nbytes) for _ in range(3))
def frame():
    cl.enqueue_copy(queue, a, host)
    grey(queue, host.shape, None, a, b)
    blur(queue, host.shape, None, b, c)
    cl.enqueue_copy(queue, host, c)
"""
# Without a rest of its own, the turns that a busy machine gives the program can look like rests.
CAMERA = "for _ in range(40): frame(); time.sleep(0.02)"
XU3 = "--platform", "odroid-xu3"


@pytest.fixture
def run(clmap_cli, tmp_path):
    """Gives the command's result. The log is `run.log`."""

    def run(*words, code=None, command="run", **variables):
        (script := tmp_path / "app.py").write_text(PREAMBLE + textwrap.dedent(code or ""))
        environment = drivers.environment(
            drivers.pocl(), PYTHONWARNINGS="ignore::UserWarning:pyopencl", **variables
        )
        return clmap_cli(command, "--log", run.log, *words, *[script] * bool(code), env=environment)

    run.log = tmp_path / "log.jsonl"
    return run


@pytest.fixture
def board():
    if not {0, 1} <= os.sched_getaffinity(0):
        pytest.skip("the tree's two clusters are CPUs 0 and 1")
    return paced.add_meter(trees.two_clusters(trees.root()))


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("33ms", 0.033), ("0.5s", 0.5), (" 25 FPS ", 0.04), ("0.02", 0.02), (2, 2), ("500us", 5e-4)],
)
def test_a_deadline_is_read_and_implies_energy(text, seconds):
    settings = Settings.load({"deadline": text}, {})
    assert (settings.deadline, settings.goal) == (pytest.approx(seconds), Goal.ENERGY)
    assert Settings.load({}, {"CLMAP_DEADLINE": settings.texts(["deadline"])["deadline"]}) == settings
    assert Settings.load({"deadline": text}, {"CLMAP_GOAL": "runtime"}).goal is Goal.RUNTIME


@pytest.mark.parametrize(
    "text", [0, "0ms", "0fps", "-5ms", "-30fps", "soon", "5 minutes", "nan", "inf", "1e999", True, "3,3"]
)
def test_a_wrong_deadline_is_named(text):
    with pytest.raises(InputError, match=r"deadline is .*33ms"):
        Settings.load({"deadline": text}, {})


@pytest.mark.parametrize("marks", ["found", "marked"])
def test_a_real_loop_comes_down_from_the_top_clock_and_all_is_put_back(run, board, marks):
    before = trees.snapshot(board)
    result = run("--deadline", "100ms", paced.__file__, 40, 0.1, marks, "telling")
    assert result.returncode == 0, result.stderr
    frames, (summary,) = read_log(run.log, "frame"), read_log(run.log, "summary")
    assert (summary["frames"], summary["late_frames"]) == (40, sum(frame["late"] for frame in frames))
    assert {frame["launches"] for frame in frames} == {2}
    assert frames[0]["config"].startswith("big@2000")
    used = [line.split()[1] for line in result.stdout.splitlines()]
    # On a busy machine, a frame may begin while its clock is being set.
    assert sum(f["config"].startswith(f"{own}:") for f, own in zip(frames, used, strict=True)) >= 38
    costs = [paced.cost(cluster, int(mhz)) for cluster, mhz in (setting.split("@") for setting in used)]
    assert all(frame["latency_s"] >= time_s for frame, (time_s, _) in zip(frames, costs, strict=True))
    assert min(time_s * watts for time_s, watts in costs[-20:]) < 0.5 * costs[0][0] * costs[0][1]
    assert summary["energy_j"] > paced.IDLE_W * summary["wall_s"] and read_log(run.log, "power")
    assert trees.snapshot(board) == before


@pytest.mark.parametrize("marks", ["found", "marked"])
def test_a_clock_is_changed_while_the_program_rests(run, board, marks):
    def has_changed_in_a_rest(frames):
        result = run("--deadline", "100ms", paced.__file__, frames, 0.1, marks, "telling")
        early, used = zip(*map(str.split, result.stdout.splitlines()), strict=True)
        return any(last != own == found for last, own, found in zip(used, used[1:], early[1:], strict=False))

    # A run has few changes, and on a busy machine the mapper may wake too late for each of them.
    assert any(map(has_changed_in_a_rest, range(40, 45)))


@pytest.mark.parametrize(
    ("flags", "code"),
    [([], CAMERA), (["--frame", "grey"], CAMERA), ([], "for _ in range(40):\n    with cl.frame(): frame()")],
    ids=["found", "named", "marked"],
)
def test_a_simulated_board_holds_a_deadline_for_less_energy(run, flags, code):
    def summary(*more):
        assert run(*XU3, "--deadline", "20ms", *flags, *more, code=code).returncode == 0
        return read_log(run.log, "summary")[0]

    plain, mapped = summary("--policy", "home"), summary()
    frames, launches = read_log(run.log, "frame"), read_log(run.log)
    assert (plain["frames"], mapped["frames"], mapped["source"]) == (40, 40, "simulated")
    assert not any(frame["late"] for frame in frames[20:]) and mapped["late_frames"] <= 1
    assert frames[-1]["latency_s"] == pytest.approx(launches[-1]["time_s"] + launches[-2]["time_s"], rel=1e-3)
    assert plain["simulated_s"] == pytest.approx(40 * 0.02)
    assert sum(launch["energy_j"] for launch in launches) < mapped["energy_j"] < 0.95 * plain["energy_j"]


def test_a_report_sets_the_whole_run_against_the_baseline_s(run, clmap_cli, tmp_path):
    run(*XU3, "--deadline", "20ms", "--policy", "home", code=CAMERA)
    plain = run.log.rename(tmp_path / "plain.jsonl")
    run(*XU3, "--deadline", "20ms", code=CAMERA)
    ours_j, theirs_j = (read_log(log, "summary")[0]["energy_j"] for log in (run.log, plain))
    (section,) = json.loads(clmap_cli("report", run.log, "--baseline", plain, "--json").stdout)["sections"]
    assert section["baseline_whole_run"]["energy_j"] == pytest.approx(theirs_j)
    text = " ".join(clmap_cli("report", run.log, "--baseline", plain).stdout.split())
    assert f"{units.relative(ours_j / theirs_j)} (simulated). Late frames:" in text

    run(*XU3, "--deadline", "25ms", code=CAMERA.replace("40", "20"))
    ratio = 2 * read_log(run.log, "summary")[0]["energy_j"] / theirs_j
    text = " ".join(clmap_cli("report", run.log, "--baseline", plain).stdout.split())
    assert "energy for each frame" in text and f"{units.relative(ratio)} (simulated)" in text
    assert "whose deadline was 20 ms" in text


PACED = """
from contextlib import nullcontext
from tests import paced
board, due_s = paced.Board(), time.monotonic()
def launch():
    grey(queue, (1,), None, a, b).wait()
def rest():
    global due_s
    due_s = max(due_s + 0.1, time.monotonic())
    time.sleep(max(due_s - time.monotonic(), 0))
def marked_frame():
    with cl.frame():
        launch()
        board.work(1)
    return board.worked_at
"""


@pytest.mark.parametrize("between", ["cl.paused()", "nullcontext()"], ids=["paused", "mapped"])
def test_no_clock_changes_while_launches_run_between_frames(run, board, between):
    code = f"""
for _ in range(20):
    marked_frame()
    with {between}:
        launch()
        before = board.setting()
        rest()
        print(before[1], board.setting()[1])
"""
    result = run("--deadline", "100ms", code=PACED + code, PYTHONPATH=Path(__file__).parents[2])
    before, after = zip(*map(str.split, result.stdout.splitlines()), strict=True)
    assert before == after and len(set(before)) > 1


def test_a_first_switch_that_cannot_be_made_is_made_later(run, board):
    code = """
cl.enqueue_marker(cl.CommandQueue(context), wait_for=[gate := cl.UserEvent(context)])
for number in range(600):
    if number == 3:
        gate.set_status(cl.command_execution_status.COMPLETE)
    print(mhz := marked_frame()[1])
    if mhz < 1400 and number >= 3:
        break
    rest()
"""
    result = run("--deadline", "100ms", code=PACED + code, PYTHONPATH=Path(__file__).parents[2])
    assert min(map(int, result.stdout.split())) < 1400


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        (["--deadline", "10us"], CAMERA, "no configuration meets the deadline of 0.01 ms,"),
        (["--deadline", "2ms", "--max-power", "1"], CAMERA, "of 2 ms under the cap on the clocks"),
        (["--deadline", "1s", "--frame", "gray"], CAMERA, "'gray' has not been launched"),
        (["--deadline", "1s"], "frame()", "no frame was found"),
    ],
)
def test_what_cannot_be_had_is_said_once(run, flags, code, message):
    result = run(*XU3, *flags, code=code)
    assert (result.returncode, result.stderr.count(message)) == (0, 1), result.stderr


def test_max_slowdown_is_a_budget_for_the_whole_program(run):
    def totals(*flags):
        assert run(*XU3, "--goal", "energy", *flags, code=CAMERA).returncode == 0
        return [sum(launch[name] for launch in read_log(run.log)) for name in ("time_s", "energy_j")]

    (plain_s, _), (time_s, energy_j) = totals("--policy", "home"), totals("--max-slowdown", "1.12")
    fixed_s, fixed_j = totals("--policy", "fixed:little@1400:gpu-big")
    assert max(time_s, fixed_s) <= 1.12 * plain_s and energy_j <= 1.01 * fixed_j


def test_with_no_meter_the_whole_run_is_idle_power_plus_its_kernels(run):
    if not {0, 1} <= os.sched_getaffinity(0):
        pytest.skip("the tree's two clusters are CPUs 0 and 1")
    clusters = [([0], 381, boards.A53, 100), ([1], 1024, boards.A72, 436)]
    boards.board(trees.root(), clusters, "ff9a0000.gpu", boards.T860, 2640)
    code = CAMERA + "\ntime.sleep(1)"
    assert (
        run("--policy", "fixed:big@1800:" + device_id(drivers.pocl()), "--base-w", "3", code=code).returncode
        == 0
    )
    (summary,), power = read_log(run.log, "summary"), read_log(run.log, "power")
    idle_w, busy_w = min(record["watts"] for record in power), max(record["watts"] for record in power)
    assert summary["source"] == "estimated"
    assert 3 < idle_w < 3.5 and idle_w < busy_w
    assert idle_w < summary["energy_j"] / summary["wall_s"] < busy_w


def test_a_bounded_log_keeps_the_latest_and_each_half_reads_alone(run, clmap_cli):
    code = "for _ in range(60):\n    for _ in range(100): grey(queue, (1,), None, a, b)\n    time.sleep(0.02)"
    result = run("--policy", "home", "--log-limit", "400kB", code=code)
    assert (
        result.returncode,
        result.stderr.count("log_limit of 0.4 MB, so its oldest records are dropped"),
    ) == (0, 1)
    halves = [Path(f"{run.log}.1"), run.log]
    launches = [launch for half in halves for launch in read_log(half)]
    assert 500 < len(launches) < 4000 and read_log(run.log, "summary")[0]["launches"] == 6000
    assert all(len(read_log(half, "header")) == 1 for half in halves)
    assert read_log(halves[0])[-1]["decision"] in {
        record["decision"] for record in read_log(halves[0], "decision")
    }
    assert all(clmap_cli("report", half).returncode == 0 for half in halves)


def test_a_bounded_log_does_not_replace_another_file(run):
    Path(f"{run.log}.1").write_text("mine")
    code = "for _ in range(1000): grey(queue, (1,), None, a, b)\ntime.sleep(0.5)\ncl.decisions()"
    result = run("--policy", "home", "--log-limit", "100kB", code=code)
    assert (Path(f"{run.log}.1").read_text(), result.returncode) == ("mine", 0)
    assert "not a decision log" in result.stderr


def test_the_summary_comes_after_sigterm(tmp_path):
    (script := tmp_path / "app.py").write_text(PREAMBLE + CAMERA + "\nprint(flush=True)\ntime.sleep(100)")
    words = [sys.executable, "-m", "clmap", "run", *XU3, "--deadline", "20ms", "--summary", script]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, env=drivers.environment(drivers.pocl()), text=True, **pipes) as process:
        process.stdout.readline()
        process.terminate()
        output = process.stderr.read()
    assert process.returncode == -signal.SIGTERM
    assert "Whole run, idle included" in output and "40 frames" in output


@pytest.mark.parametrize("meter", ["sensor", "command"])
def test_compare_gives_what_the_program_drew(run, board, tmp_path, meter):
    # Like a serial port, this cannot be opened twice.
    (reader := tmp_path / "reader.py").write_text(
        f"import fcntl, time\nfcntl.flock(port := open({str(reader)!r}), fcntl.LOCK_EX | fcntl.LOCK_NB)\n"
        f"while not time.sleep(0.005):\n"
        f"    print(int(open({str(board / paced.METER / 'power1_input')!r}).read()) / 1e6)"
    )
    flags = ["--meter", f"cmd:{sys.executable} {reader}"] * (meter == "command")
    words = "--runs", 1, "--json", "--deadline", "0.1", *flags, paced.__file__, 12, 0.1, "marked"
    # On a busy machine the sampler may stall, and then holds one reading through a pulse or a rest.
    for attempt in range(4):
        result = run(*words, command="compare", DRAWN=(drawn := tmp_path / f"drawn-{attempt}"))
        assert "meter" not in result.stderr
        found, errors = json.loads(result.stdout), []
        for side, line in zip(("mapped", "baseline"), drawn.read_text().splitlines(), strict=True):
            true_j = sum(map(float, line.split()[1:])) + paced.IDLE_W * found[side]["wall_s"]
            errors.append(abs(found[side]["energy_j"] / true_j - 1))
            assert found[side]["frames"] == 12 and found[side]["late_frames"] is not None
        if max(errors) < 0.1:
            break
    assert max(errors) < 0.1
    assert set(found["verdicts"].values()) == {"no difference shown"}


def test_compare_does_not_use_a_meter_that_never_moves(run, board):
    result = run("--runs", 1, "--deadline", "1s", code=CAMERA, command="compare")
    assert "Energy is not compared" in result.stdout and " J" not in result.stdout


def test_a_bounded_log_still_counts_every_frame(run, clmap_cli):
    flags = *XU3, "--deadline", "10us", "--log-limit", "100kB"
    code = "for _ in range(150): frame(); time.sleep(0.002)"
    found = json.loads(run("--runs", 1, "--json", *flags, code=code, command="compare").stdout)
    assert len(read_log(run.log, "frame")) < 150
    assert [found[side][name] for side in ("mapped", "baseline") for name in ("frames", "late_frames")] == [
        150
    ] * 4
    assert "The log no longer has" in clmap_cli("report", run.log).stdout


def test_sigterm_to_compare_ends_the_program_too(tmp_path):
    code = "import os\nframe()\nprint(os.getpid(), flush=True)\ntime.sleep(100)"
    (script := tmp_path / "app.py").write_text(PREAMBLE + code)
    words = [sys.executable, "-m", "clmap", "compare", script]
    with subprocess.Popen(words, env=drivers.environment(drivers.pocl()), stdout=subprocess.PIPE) as process:
        pid = int(process.stdout.readline())
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM and not Path(f"/proc/{pid}").exists()


def test_launches_with_no_frame_get_the_machine_s_own_settings_back(run, board):
    code = """
        from tests.hardware import trees
        def held():
            for _ in range(3): frame(); cl.decisions()
            return trees.set_mhz(trees.root(), 1)
        with cl.paused(): frame()
        print(held())
        time.sleep(5.1)
        print(held())
    """
    result = run("--deadline", "10ms", "--frame", "gray", code=code, PYTHONPATH=Path(__file__).parents[2])
    assert result.stdout.split() == ["2000", "None"] and result.stderr.count("has not been launched") == 1


def test_compare_with_no_watts_compares_time_alone_against_a_plain_run(run):
    code = "import os\nframe()\nprint('plain' if 'CLMAP_DISABLE' in os.environ else 'mapped')"
    lines = run("--runs", 2, code=code, command="compare").stdout.splitlines()
    assert lines[:4] == ["mapped", "plain", "plain", "mapped"]
    assert [line.split()[0] for line in lines[4:6]] == ["Machine's", "Time"]
    assert "Energy is not compared" in lines[-1]


@pytest.mark.parametrize(
    ("words", "cause"),
    [(["true"], "no launch was simulated"), (["--log", os.devnull, "true"], "a regular file")],
)
def test_compare_invents_no_simulated_figure(clmap_cli, words, cause):
    result = clmap_cli("compare", *XU3, *words)
    assert (result.returncode, result.stdout, cause in result.stderr) == (2, "", True), result.stderr


def test_a_deadline_is_held_on_a_sub_device(run, board):
    code = """
        part = context.devices[0].create_sub_devices([cl.device_partition_property.EQUALLY, 1])[0]
        queue = cl.CommandQueue(context := cl.Context([part]))
        kernel = cl.Program(context, "kernel void k(global int *a) { a[0]++; }").build().k
        buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)
        for _ in range(10):
            with cl.frame(): kernel(queue, (1,), None, buffer).wait()
    """
    result = run("--deadline", "1s", code=code)
    assert "unmapped" not in result.stderr and len(read_log(run.log, "frame")) == 10, result.stderr


def test_compare_with_no_watts_still_counts_late_frames(run):
    result = run("--runs", 1, "--json", "--deadline", "10us", code=CAMERA, command="compare")
    found = json.loads(result.stdout)
    assert [found[side]["late_frames"] for side in ("mapped", "baseline")] == [40, 40]
    assert "the goal is runtime" in result.stderr


def test_compare_on_a_simulated_board_shows_a_saving(run):
    found = json.loads(
        run("--runs", 2, "--json", *XU3, "--goal", "energy", code=CAMERA, command="compare").stdout
    )
    assert found["verdicts"]["energy_j"] == "lower"
    assert found["mapped"]["source"] == found["baseline"]["source"] == "simulated"
    assert found["mapped"]["wall_s"] == pytest.approx(
        sum(launch["time_s"] for launch in read_log(run.log)), 1e-3
    )


@pytest.mark.parametrize(
    ("flags", "code", "status"),
    [([], "sys.exit(7)", 7), (["--deadline", "0"], "pass", 2), (["--goal", "energy"], "pass", 2)],
)
def test_compare_stops_at_a_failure(run, flags, code, status):
    result = run(*flags, code=code, command="compare")
    assert (result.returncode, result.stdout) == (status, "")
