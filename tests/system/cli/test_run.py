"""`opgauge run`: from flags and files to a job, and from its results to an exit status."""

import json
import shlex
from pathlib import Path

import pytest

from opgauge.check.faults import reproduce_command
from opgauge.suite import suites
from opgauge.wire.result import Outcome, Rival
from tests.support.commands import opgauge
from tests.support.reports import WRONG, timed

ONE_CASE = ("run", "--op", "layernorm", "--shape", "8x64", "--backend", "opencl")
OP_FILE = Path(__file__).parents[3] / "examples/own-op/cross_entropy.op.toml"
MANIFEST = Path(__file__).parents[3] / "examples/opencl/row_norm.toml"


def ran_cases(runner):
    return [each.case for task in runner.tasks for each in task.cases]


def test_json_is_the_answer_of_the_contract(runner):
    runner.answer = lambda task, case: timed(12.5)
    ran = opgauge(*ONE_CASE, "--dtype", "F16", "--set", "rms=true", "--bench", "--json")
    assert (ran.status, ran.json["status"], ran.json["passed"]) == (0, "done", True)
    [result] = ran.json["results"]
    wanted = {"op": "layernorm", "shape": [8, 64], "dtype": "f16", "rms": True}
    assert wanted.items() <= result["case"].items()
    assert (result["device"]["backend"], result["timing"]["median_us"]) == ("opencl", 12.5)
    assert runner.tasks[0].options.bench


def test_the_table_has_a_row_for_each_case_under_each_device(runner):
    runner.answer = lambda task, case: timed(1250.0, copy_us=1000.0)
    ran = opgauge("run", "--op", "argmax", "--shape", "4x9", "--dtype", "f32,bf16", "--bench")
    assert "Test GPU (opencl), driver 1.0" in ran.out
    rows = [line.split() for line in ran.out.splitlines() if line.startswith("argmax 4x9 bf16")]
    assert [row[3:] for row in rows] == [["pass", "1.25", "ms", "0.8", "80%", "of", "copy"]] * 2
    assert ran.out.splitlines()[-1].startswith("PASSED: 4 passed")


def test_a_long_job_is_summed_up_and_its_failures_are_grouped(runner):
    runner.answer = lambda task, case: WRONG if case.index % 2 else Outcome(verdict="pass")
    shapes = [word for cols in range(1, 51) for word in ("--shape", f"2x{cols}")]
    ran = opgauge("run", "--op", "layernorm", "--backend", "opencl", *shapes)
    assert ["layernorm", "f32", "25", "25"] in [line.split() for line in ran.out.splitlines()]
    assert ran.out.count("mismatch: layernorm on Test GPU (opencl) in 25 cases") == 1


@pytest.mark.parametrize(
    ("verdict", "status"),
    [("pass", 0), ("fail", 1), ("crash", 1), ("compile_error", 1), ("unsupported", 3)],
)
def test_exit_status(runner, verdict, status):
    runner.answer = lambda task, case: Outcome(verdict=verdict, reason="why")
    assert opgauge(*ONE_CASE).status == status


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "give a job file, --suite, or --op and --shape"),
        ("--op layernrom --shape 4", "did you mean layernorm?"),
        ("--shape 4x4", "--shape: needs --op"),
        ("--op argmax --shape 4by4", "'4by4' is not a shape"),
        ("--op argmax --shape 8,192x4,096", "without thousands separators"),
        ("--op splitgelu --shape 4x7", "shape"),
        ("--op layernorm --shape 4x8 --set rsm=true", "rsm: no such field; did you mean rms?"),
        ("--op layernorm --shape 4x8 --set rms", "'rms' is not of the form NAME=VALUE"),
        ("--op layernorm --shape 4x8 --dtype f64", "--dtype: should be 'f32', 'f16' or 'bf16'"),
        ("--suite smoke --op argmax --set rms=true", "rms: no such field"),
        ("--suite smok", "--suite: should be"),
        ("--suite smoke --timeout 0", "--timeout: should be greater than 0"),
        ("--suite smoke --backend metal", "--backend: should be 'opencl', 'vulkan' or 'hip'"),
        ("--suite smoke --label a:b=1", "--label: "),
        ("--suite smoke --require=", "--require: '' would match any device"),
        ("--suite smoke --require backend=vulkan,name=", "would match any device"),
        ("--suite smoke --baseline branch=", "--baseline: branch has no value"),
        ("--suite smoke --baseline branch=main,os=linux", "holds several labels"),
        ("--suite smoke --baseline main", "neither a job's id nor a label like branch=main"),
        ("--suite smoke --threshold 5", "--threshold: is for a comparison"),
        (str(MANIFEST), "is a manifest, not a job file; run it with --kernel"),
        (f"--shape 4x4 --op {MANIFEST}", "is a manifest, not an op file"),
        (f"--suite smoke --kernel {OP_FILE}", "is an op file, not a manifest; run it with --op"),
        ("--suite smoke --kernel k.cl", "k.cl: is code; name the manifest"),
        ("--suite smoke --tune quick", "--tune: should be"),
        ("--suite smoke --label a=1 --label a=2", "a is given twice"),
        ("--suite smoke --require colour=red", "--require: colour: no such field"),
        ("--suite smoke --baseline 0123", "there is no job '0123'"),
        ("--suite smoke --baseline branch=main --threshold nan", "--threshold: must be above 0"),
        ("--suite smoke --junit .", "cannot be written"),
        ("--suite smoke --known-failures gone.toml", "gone.toml: cannot be read"),
        ("--suite smoke --kernel gone.toml", "gone.toml: cannot be read"),
        ("--suite smoke --server localhost:8642", "server: must be a URL"),
        ("--case 3", "--case: picks a case of --job"),
        ("--job 0123", "there is no job '0123'"),
        ("gone.yaml", "gone.yaml: cannot be read"),
    ],
)
def test_bad_input_is_named_and_runs_nothing(runner, words, message):
    ran = opgauge("run", *words.split())
    assert (ran.status, ran.out, runner.tasks) == (2, "", [])
    assert message in ran.err


def test_no_matching_device_lists_those_there_are(runner):
    ran = opgauge("run", "--suite", "smoke", "--device", "MI300")
    assert ran.status == 3
    assert "name='MI300'" in ran.err
    assert "Other GPU" in ran.err


def test_a_fault_of_our_own_does_not_blame_the_kernel(runner, monkeypatch):
    monkeypatch.setattr("opgauge.gate.run.judge", lambda *args: 1 / 0)
    ran = opgauge(*ONE_CASE)
    assert ran.status == 3
    assert "ZeroDivisionError" in ran.err


def test_op_and_dtype_narrow_a_suite(runner):
    opgauge("run", "--suite", "smoke", "--op", "argmax", "--dtype", "float16", "--tag", "big")
    wanted = [case for case in suites.expand("smoke", "argmax") if case.dtype == "f16"]
    assert ran_cases(runner) == wanted != []
    assert {task.device_id for task in runner.tasks} == {"vk0"}


def test_flags_win_over_the_file_and_the_file_over_ci(runner):
    job = {
        "cases": [{"op": "argmax", "shape": [2, 5]}],
        "devices": {"backend": "vulkan"},
        "bench": True,
        "labels": {"branch": "from-file", "board": "from-file"},
    }
    Path("job.json").write_text(json.dumps(job))
    flags = ("--no-bench", "--label", "board=a=b", "--json")
    ran = opgauge("run", "job.json", *flags, GITHUB_SHA="3f2a9c1", GITHUB_REF_NAME="main")
    assert ran.json["labels"] == {"commit": "3f2a9c1", "branch": "from-file", "board": "a=b"}
    assert [(task.device_id, task.options.bench) for task in runner.tasks] == [("vk0", False)]


def test_a_kernel_names_the_op_and_the_back_end_and_can_have_a_rival(runner):
    rival = Rival(
        verdict="pass", timing=timed(150.0).timing, speedup=1.5, speedup_interval=(1.48, 1.52)
    )
    runner.answer = lambda task, case: timed(100.0).model_copy(update={"rival": rival})
    ran = opgauge("run", "--kernel", MANIFEST, "--against", "builtin", "--shape", "8,64")
    [task] = runner.tasks
    assert (task.options.kernel.name, task.options.against) == ("row-norm", "builtin")
    assert "1.50x [1.48, 1.52]" in ran.out


@pytest.mark.parametrize(
    "job",
    [
        {"cases": [{"op": "layernorm", "shape": [3, 5], "eps": 1e-12, "tolerance": {"atol": 0.1}}]},
        {"cases": [{"op": "layernorm", "shape": [3, 5], "rms": True}], "kernel": str(MANIFEST)},
        {"cases": [{"op": "argmax", "shape": [1, 2], "inputs": {"x": [[1, "nan"]]}}]},
    ],
    ids=["fields", "own kernel", "own tensors"],
)
def test_the_reproduce_command_runs_that_case_again(runner, server, job):
    def fail(task, each):
        device = next(device for device in runner.devices() if device.id == task.device_id)
        command = reproduce_command(each.case, device, task.options, task.job_id, each.index)
        return WRONG.model_copy(update={"reproduce": command})

    runner.answer = fail
    job["cases"].insert(0, {"op": job["cases"][0]["op"], "shape": [9, 9]})
    Path("job.json").write_text(json.dumps(job))
    failure = opgauge("run", "job.json", "--server", server, "--json").json["results"][-1]
    again = opgauge(*shlex.split(failure["reproduce"])[1:], "--json")
    assert [(r["case"], r["device"]) for r in again.json["results"]] == [
        (failure["case"], failure["device"])
    ]
    assert runner.tasks[-1].options == runner.tasks[0].options


def test_a_log_cannot_drive_the_terminal(runner):
    log = "\x1b[2J[bold]k.cl:3: error[/bold] :smile:"
    runner.answer = lambda task, case: Outcome(verdict="compile_error", reason="no", log=log)
    assert r"\x1b[2J[bold]k.cl:3: error[/bold] :smile:" in opgauge(*ONE_CASE).out


def test_a_terminal_gets_a_bar_and_a_log_gets_lines(runner):
    assert "1/1" in opgauge(*ONE_CASE, TTY_COMPATIBLE="1", TERM="xterm").err
    assert "\x1b" not in opgauge(*ONE_CASE).err


@pytest.mark.parametrize(
    ("op", "shape", "error"),
    [
        ("attention", "1x8x128x64", "a size for each of batch, heads, queries, keys, dim"),
        ("matmul", "64x64", "a size for each of m, n, k"),
        ("SwiGLU", "4x4", "use glu"),
        ("rms_norm", "4x4", "use layernorm with rms = true"),
    ],
)
def test_a_habit_from_other_libraries_is_put_right(runner, op, shape, error):
    ran = opgauge("run", "--op", op, "--shape", shape)
    assert (ran.status, runner.tasks) == (2, [])
    assert error in ran.err


def test_an_argument_that_is_not_utf8_is_bad_input(runner):
    ran = opgauge("show", "\udcff")
    assert (ran.status, ran.err) == (2, "error: the argument b'\\xff' is not UTF-8\n")


@pytest.mark.parametrize(
    ("op", "shape"),
    [("layernorm", "8"), ("splitgelu", "8"), ("argmax", "8"), ("topk", "9"), ("rope", "2x8")],
)
def test_the_shape_of_a_tensor_may_leave_out_its_first_axis(runner, op, shape):
    assert opgauge("run", "--op", op, "--shape", shape).status == 0


@pytest.mark.parametrize(("x", "status"), [('["rows", "cols"]', 0), ('["cols", "rows"]', 2)])
def test_a_users_op_needs_every_axis_unless_an_input_has_its_shape(runner, tmp_path, x, status):
    (op := tmp_path / "own.toml").write_text(
        f'name = "own"\naxes = ["rows", "cols"]\ntensors.x = {x}\nreference.y = "x * 2"'
    )
    assert opgauge("run", "--op", op, "--shape", "8").status == status
