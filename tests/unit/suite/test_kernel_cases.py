"""The suite that follows from a manifest, on a device that exists only as its limits."""

import math
import tomllib
from collections import Counter, defaultdict

import pytest

from opgauge import make_job
from opgauge.check.further_runs import further_cases
from opgauge.kernel.promises import IEEE
from opgauge.ops import OPS, parse_case
from opgauge.ops.inputs import generate
from opgauge.reports import wording
from opgauge.suite import comparable, kernel_shapes, shrinking, suites
from opgauge.suite.domain import Domain, form_of, patterns_of
from opgauge.wire.coverage import Declined
from tests.support.host_memory import examine
from tests.support.services import fake_device

DEVICE = fake_device()
RMS = "dtype == 'f32' and layout == 'plain' and rms and not affine and not residual"
BY_THREAD = {"global": ["min(shape[0], 4096)"], "local": [8]}


def job_for(*variants, op="layernorm", fields=None, **job):
    whole = [{"source": "{}", "launch": [BY_THREAD]} | variant for variant in variants]
    kernel = {"name": "k", "op": op, "backend": "opencl", "variant": whole, "set": fields or {}}
    return make_job({"kernel": kernel, "suite": "conformance"} | job)


def cases_for(when, *, op="layernorm", fields=None, device=DEVICE, **variant):
    return job_for({"when": when} | variant, op=op, fields=fields).followed_suite(device).cases


def sizes(cases, name):
    return {case.variables()[name] for case in cases}


@pytest.mark.parametrize(
    ("op", "when", "fields"),
    [
        ("layernorm", RMS, {}),
        ("layernorm", f"{RMS} and cols % 1024 == 0", {}),
        ("layernorm", f"{RMS} and cols == 5000 and rows == 1", {}),
        ("layernorm", f"{RMS} and len(shape) == 4 and cols * itemsize % 64 == 0", {}),
        ("layernorm", f"{RMS} and cols in (896, 1152) and (rows < 4 or rows % 512 == 0)", {}),
        ("layernorm", f"{RMS} and cols % 96 == 5 and 1000 < cols < 3000", {}),
        (
            "splitgelu",
            "dtype == 'bf16' and not has_bias and gelu == 'tanh' and cols & 127 == 0",
            {},
        ),
        ("argmax", "dtype == 'f16' and mode == 'min' and nan == 'skip' and inner % 16 == 0", {}),
        ("matmul", "dtype == 'f16' and m % 64 == 0 and n % 64 == 0 and k % 32 == 0", {}),
        ("matmul", "dtype == 'f32' and m == 1", {"transpose_b": True, "dtypes": {"b": "q8_0"}}),
        ("attention", "dtype == 'f16' and v_dim == 80 and kv_heads == heads", {}),
    ],
)
def test_one_form_and_type_meets_many_cases_with_every_pattern(op, when, fields):
    job = job_for({"when": when}, op=op, fields=fields)
    found = job.followed_suite(DEVICE)
    domain = Domain(OPS[op].definition, job.kernel, DEVICE)
    assert len({case.key() for case in found.cases}) == len(found.cases) >= 60
    assert [case.title() for case in found.cases if domain.declines(case)] == []
    assert {case.data for case in found.cases} >= set(patterns_of(found.cases[0]))
    assert any(case.sanitize for case in found.cases)
    assert found.declined.total() > 100
    assert not found.is_cut_short


def test_both_ends_of_a_range_and_real_widths_are_met():
    widths = sizes(cases_for(f"{RMS} and cols % 8 == 0 and 100 < cols <= 9001"), "cols")
    assert widths >= {
        104,
        112,
        8992,
        9000,
        *(n for n in kernel_shapes.MODEL_WIDTHS if 100 < n <= 9001),
    }


def test_a_condition_is_followed_through_its_lets_choices_and_lists():
    let = {"narrow": "not cols >> 9"}
    cases = cases_for(f"{RMS} and (shape[:-1] == [5] if narrow else cols == 777)", let=let)
    assert sizes(cases, "cols") >= {1, 511, 777}
    assert {case.shape[:-1] for case in cases if case.shape[-1] != 777} == {(5,)}


def test_a_kernel_that_is_built_for_each_width_still_meets_the_hidden_sizes():
    widths = sizes(cases_for(RMS, defines={"COLS": "cols"}), "cols")
    assert widths >= set(kernel_shapes.HIDDEN_SIZES)
    assert len(widths) < 45


def test_tunables_branches_and_launches_get_their_edges():
    launches = [BY_THREAD, BY_THREAD | {"when": "cols > 7000"}]
    variant = {"tune": {"TILE": [48, 160]}, "defines": {"WIDE": "cols >= 777"}, "launch": launches}
    widths = sizes(cases_for(RMS, **variant), "cols")
    assert widths >= {47, 48, 49, 159, 160, 161, 776, 777, 7000, 7001}


def test_each_variant_gets_its_own_cases_and_a_hidden_one_is_named():
    whens = {"tiled": f"{RMS} and cols % 640 == 0", "any": RMS, "hidden": f"{RMS} and cols == 8"}
    job = job_for(*({"name": name, "when": when} for name, when in whens.items()))
    found = job.followed_suite(DEVICE)
    assert min(Counter(case.shape[-1] % 640 == 0 for case in found.cases).values()) >= 60
    assert (found.unmet_variants, found.settings_to_try) == (["hidden"], [])


@pytest.mark.parametrize(
    ("op", "whens", "setting"),
    [
        ("glu", ["activation == 'silu'", "activation == 'gelu'"], 'activation = "gelu"'),
        ("glu", ["dtype == 'f16' and split == 'separate'"], 'split = "separate"'),
        ("matmul", ["transpose_b and m == 1"], "transpose_b = true"),
        ("groupnorm", ["not affine"], "affine = false"),
    ],
)
def test_the_report_names_the_setting_that_reaches_a_variant(op, whens, setting):
    variants = [{"when": when} for when in whens]
    found = job_for(*variants, op=op, suite="smoke").followed_suite(DEVICE)
    named = {"unmet_variants": found.unmet_variants, "settings_to_try": found.settings_to_try}
    (line,) = wording.declined([Declined(device="d", backend="opencl", count=0, **named)])
    assert line.endswith(f" in set: {setting}.")
    job = job_for(*variants, op=op, fields=tomllib.loads(setting), suite="smoke")
    assert found.unmet_variants[0] not in job.followed_suite(DEVICE).unmet_variants


@pytest.mark.parametrize(
    ("op", "args", "when", "fields", "wanted"),
    [
        ("attention", ["f32(scale)", "i32(group)"], "True", {}, ["scale = 0.5", "kv_heads = 2"]),
        ("attention", ["f32(scale)", "i32(group)"], "group == 1", {"scale": 0.25}, []),
        ("matmul", ["i32(batch // b_batch)"], "True", {"batch": 4}, ["b_batch = 2"]),
        ("softmax", ["mask if has_mask else x", "i32(cols)"], "True", {}, ["mask = true"]),
        ("layernorm", ["f32(eps)", "i32(rms)"], "layout == 'plain' and not residual", {}, []),
    ],
)
def test_the_report_names_the_fields_that_are_passed_but_never_varied(
    op, args, when, fields, wanted
):
    variant = {"when": when, "launch": [BY_THREAD | {"args": args}]}
    found = job_for(variant, op=op, fields=fields | {"dtype": "f32"}).followed_suite(DEVICE)
    assert found.untried_settings == wanted
    gap = Declined(device="d", backend="opencl", count=0, untried_settings=wanted)
    endings = [line.partition("such as ")[2] for line in wording.declined([gap])]
    assert endings == [f"{', '.join(wanted)}."] * bool(wanted)


def test_the_axes_of_a_product_are_past_a_tile_together():
    launch = {"groups": ["cdiv(n, 48)", "cdiv(m, 48)"], "local": [16]}
    cases = cases_for("dtype == 'f32'", op="matmul", launch=[launch])
    assert any(all(size > 48 and size % 48 for size in case.shape) for case in cases)


def test_rows_go_past_23_bits_where_the_device_has_the_time():
    def tallest(threads, kind):
        device = fake_device(kind=kind)
        endless = device.limits.model_copy(update={"max_groups": (2**31,) * 3})
        device = device.model_copy(update={"limits": endless})
        launch = {"groups": ["rows"], "local": [threads]}
        return max(sizes(cases_for(RMS, launch=[launch], device=device), "rows"))

    assert tallest(32, "cpu") == tallest(256, "gpu") > 2**23
    assert 2**20 < tallest(256, "cpu") < 2**23
    assert max(sizes(cases_for(f"{RMS} and cols % 8 == 0"), "rows")) > 2**23


@pytest.mark.parametrize(
    ("threads", "groups", "power"),
    [
        ("256", "cdiv(rows, 256)", 23),
        ("8", "min(rows, 65535)", 20),
        ("BLOCK", "min(rows, 65535)", 16),
        ("8", "min(rows, 600)", 16),
    ],
)
def test_lavapipe_gets_no_more_rows_than_it_can_loop_over(threads, groups, power):
    variant = {"source": "a.comp", "when": RMS, "launch": [{"groups": [groups]}]}
    files = {"a.comp": f"layout(local_size_x = {threads}) in;"}
    kernel = {"name": "k", "op": "layernorm", "backend": "vulkan", "variant": [variant]}
    job = make_job({"kernel": kernel | {"files": files}, "suite": "conformance"})
    cases = job.followed_suite(fake_device(backend="vulkan", kind="cpu")).cases
    assert int(math.log2(max(sizes(cases, "rows")))) == power


@pytest.mark.parametrize(("groups", "longest"), [("m * n", 262_144), ("cdiv(m * n, 64)", 70_000)])
def test_lavapipe_gets_the_longest_product_if_many_threads_share_it(groups, longest):
    variant = {"source": "a.comp", "when": "dtype == 'f32'", "launch": [{"groups": [groups]}]}
    files = {"a.comp": "layout(local_size_x = 64) in;"}
    kernel = {"name": "k", "op": "matmul", "backend": "vulkan", "variant": [variant]}
    job = make_job({"kernel": kernel | {"files": files}, "suite": "conformance"})
    cases = job.followed_suite(fake_device(backend="vulkan", kind="cpu")).cases
    assert max(sizes(cases, "k")) == longest


def test_lavapipe_gets_no_more_keys_than_one_thread_can_walk():
    launch = {"groups": ["batch * heads * queries"]}
    variant = {"source": "a.comp", "when": "dtype == 'f32'", "launch": [launch]}
    kernel = {"name": "k", "op": "attention", "backend": "vulkan", "variant": [variant]}
    kernel |= {"files": {"a.comp": "layout(local_size_x = 128) in;"}}
    job = make_job({"kernel": kernel, "suite": "conformance"})
    cases = job.followed_suite(fake_device(backend="vulkan", kind="cpu")).cases
    assert max(sizes(cases, "keys")) == 8200


def winners(when, **variant):
    """For each width of an argmax's suite, the columns that win on `diagonal`."""
    when = f"dtype == 'f16' and mode == 'max' and nan == 'skip' and inner == 1 and {when}"
    found = defaultdict(set)
    for case in cases_for(when, op="argmax", **variant):
        for each in (case, *further_cases(case, is_own=False)) if case.data == "diagonal" else ():
            x = generate(each, "x", each.tensor_specs()["x"], each.seed).astype("float32")
            found[each.shape[-1]].update(x.argmax(-1).flat)
    return found


def test_every_column_of_a_search_gets_to_win():
    assert winners("dim == 3001")[3001] == set(range(3001))


@pytest.mark.parametrize("rows", ["outer == 1", "outer < 9"])
def test_in_a_wider_row_those_at_the_seams_of_its_tiles_do(rows):
    found = winners(f"dim == 50000 and {rows}", defines={"TILE": "3000"})[50_000]
    assert found >= {2999, 3000, 47_999, 48_000, 4095, 4096, 32_767, 32_768}


def test_a_launch_past_the_grid_is_found_even_with_wide_rows():
    when = f"{RMS} and cols % 2048 == 0"
    assert max(sizes(cases_for(when, launch=[{"groups": ["rows"], "local": [64]}]), "rows")) > 65535
    assert max(math.prod(case.shape) for case in cases_for(when)) <= kernel_shapes.MOST


def test_a_grid_that_is_cut_off_at_65535_meets_more_rows_even_if_they_are_wide():
    launch = [{"groups": ["min(rows, 65535)"], "local": [64]}]
    assert max(sizes(cases_for(f"{RMS} and cols % 1024 == 0", launch=launch), "rows")) > 65535


def test_a_kernel_with_barriers_has_one_wide_row_under_the_sanitizer():
    cases = cases_for(RMS, source="{ barrier(CLK_LOCAL_MEM_FENCE); }")
    assert [case.shape for case in cases if case.sanitize and case.shape[-1] > 8192] == [(1, 16392)]


@pytest.mark.parametrize(
    ("op", "terms"), [("matmul", 262_144), ("groupnorm", 262_144), ("attention", 32_768)]
)
def test_an_op_whose_cases_are_costly_meets_one_long_sum_too(op, terms):
    sparse = [case for case in cases_for("dtype == 'f32'", op=op) if case.data == "sparse"]
    assert max(case.computation.data.longest_sum for case in sparse) == terms


def test_a_grid_of_several_rows_a_group_is_passed_by_little():
    launch = [{"groups": [1, "cdiv(rows, 4)"], "local": [64]}]
    assert 4 * 65_537 in sizes(cases_for(f"{RMS} and cols % 64 == 0", launch=launch), "rows")


def test_each_leading_size_goes_past_the_grid_where_a_launch_tells_them_apart():
    launch = {"groups": ["[1, 1, shape][-2]", "[1, 1, 1, shape][-3]"], "local": [8]}
    shapes = {case.shape for case in cases_for(RMS, launch=[launch])}
    assert {(1, 65537, 1, 8), (1, 1, 65537, 8), (2, 3, 5, 301)} <= shapes


def test_every_layout_and_type_has_a_case_under_the_sanitizer():
    cases = cases_for("rms and not residual and affine")
    watched = {(case.dtype, case.layout) for case in cases if case.sanitize}
    assert watched == {(case.dtype, case.layout) for case in cases}
    assert len(watched) == 6


@pytest.mark.parametrize("op", sorted(OPS.keys() - {"layernorm", "splitgelu", "argmax"}))
def test_a_users_kernel_meets_no_field_that_its_author_did_not_name(op):
    if OPS[op].definition.reference:
        cases = [c for name in suites.DESCRIPTIONS for c in suites.expand(name, op, builtin=False)]
        assert {name for case in cases for name in form_of(case)} <= {"op", "dtype"}


def test_the_suite_is_the_same_each_time_and_for_any_source():
    when = f"{RMS} and cols % 4 == 0"
    first, second = cases_for(when), cases_for(when, source="{ /* another version */ }")
    assert [case.key() for case in first] == [case.key() for case in second]


def test_smoke_reaches_a_kernel_that_takes_none_of_its_usual_cases():
    job = job_for({"when": f"{RMS} and cols % 1000 == 0"}, suite="smoke")
    assert sizes(job.followed_suite(DEVICE).cases, "cols") == {1000}


def test_draws_are_seeded_varied_and_all_taken():
    variant = {"when": f"{RMS} and cols % 24 == 0 and rows % 2 == 1"}
    job = job_for(variant, explore_s=1)
    drawn = job.drawn_cases(DEVICE, range(60))
    assert len(drawn) == 60
    assert {n % 24 for n in sizes(drawn, "cols")} == {0}
    assert {n % 2 for n in sizes(drawn, "rows")} == {1}
    assert len(sizes(drawn, "cols")) > 15
    assert job.drawn_cases(DEVICE, range(20, 30)) == drawn[20:30]
    other = job_for(variant, explore_s=1, set={"seed": 1}).drawn_cases(DEVICE, range(10))
    assert [case.shape for case in other] != [case.shape for case in drawn[:10]]


def test_a_table_whose_size_a_field_sets_stays_small():
    tensors = {"ids": {"shape": ["rows"], "dtype": "i32"}, "table": {"shape": ["vocab", "cols"]}}
    op = {"name": "embed", "axes": ["rows", "cols"], "fields": {"vocab": 5000}, "tensors": tensors}
    kernel = job_for({"when": "dtype == 'f32'"}).kernel.model_dump(exclude_defaults=True)
    kernel |= {"op": "embed", "op_file": op | {"reference": {"y": "table[ids]"}}}
    job = make_job({"kernel": kernel, "suite": "conformance"})
    widths = sizes(job.followed_suite(DEVICE).cases + job.drawn_cases(DEVICE, range(30)), "cols")
    assert 2048 <= max(widths) <= 2**25 / 5000


def test_shrinking_keeps_to_the_sizes_that_the_kernel_takes():
    kernel = job_for({"when": "cols % 1024 == 0 and cols > 1024"}).kernel
    case = parse_case({"op": "layernorm", "shape": [5, 5120]})
    smaller = shrinking.smaller(Domain(case.definition, kernel, DEVICE), case, 1)
    assert [each.shape[1] for each in smaller] == [2048, 3072, 4096]


def is_vacuous(case):
    return examine(case, lambda memory: None, runs=1).is_vacuous


@pytest.mark.parametrize(
    ("op", "when", "fields", "gone"),
    [
        ("layernorm", "not residual", {"dtype": "f16", "arithmetic": "stored"}, "large_results"),
        ("layernorm", "affine and not rms", {"dtype": "f32", "arithmetic": "f16"}, "constant"),
        ("attention", "dim == 64", {"dtype": "bf16", "arithmetic": "stored"}, "lowest_in_f16"),
        ("argmax", "nan == 'propagate'", {"dtype": "f32", "nonfinite": "any"}, "infinities"),
    ],
)
def test_a_suite_holds_no_case_that_the_declared_arithmetic_leaves_open(op, when, fields, gone):
    job = job_for(
        {"when": f"{when} and shape[-1] == 64 and prod(shape) < 9000"}, op=op, fields=fields
    )
    cases = job.followed_suite(DEVICE).cases
    assert len({case.key() for case in cases}) == len(cases) >= 64
    assert not any(map(is_vacuous, cases))
    assert any(is_vacuous(case.model_copy(update={"data": gone})) for case in cases)


def test_a_pattern_that_is_asked_for_stays():
    fields = {"dtype": "f16", "arithmetic": "stored", "data": "large_results"}
    assert {case.data for case in cases_for("cols == 64", fields=fields)} == {"large_results"}


@pytest.mark.parametrize("op", ["layernorm", "matmul"])
def test_few_references_find_the_data_that_a_search_for_each_case_would(op, monkeypatch):
    fields = {"op": op, "dtype": "f16", "arithmetic": "f16"}
    rows = [[1], [7]] if op == "layernorm" else [[1, 3], [7, 3]]
    cases = [
        parse_case(fields | {"shape": [*leading, width], "data": data})
        for data in ("mixed", "uniform", "large_results")
        for leading in rows
        for width in (1, 2, 9, 20, 24, 31, 100, 128, 200, 1000, 1024, 2000, 5000, 8192, 9000)
    ]
    tried, has_a_bound = [], comparable._has_a_bound
    monkeypatch.setattr(comparable, "_has_a_bound", lambda *x: tried.append(x) or has_a_bound(*x))
    alone = [comparable.comparable([case], IEEE)[0].data for case in cases]
    one_by_one = len(tried)
    assert [case.data for case in comparable.comparable(cases, IEEE)] == alone
    assert alone != [case.data for case in cases]
    assert 4 * (len(tried) - one_by_one) < one_by_one


def test_a_spent_budget_leaves_the_largest_cases_their_data(monkeypatch):
    fields = {"op": "layernorm", "dtype": "f16", "arithmetic": "stored", "data": "large_results"}
    cases = [parse_case(fields | {"shape": [2, cols]}) for cols in (30_000, 4000, 500, 60)]
    assert "large_results" not in {case.data for case in comparable.comparable(cases, IEEE)}
    monkeypatch.setattr(comparable, "_BUDGET", 3 << 19)
    found = comparable.comparable(cases, IEEE)
    kept = [case.data == "large_results" for case in found]
    assert [case.shape for case in found] == [case.shape for case in cases]
    assert kept == sorted(kept, reverse=True)
    assert 0 < sum(kept) < len(cases)


@pytest.mark.parametrize("op", ["attention", "matmul", "rope", "glu", "topk"])
def test_a_kernel_meets_only_the_rank_that_its_op_shows(op):
    listed = [case for name in suites.DESCRIPTIONS for case in suites.expand(name, op)]
    ranks = {len(case.shape) for case in (*cases_for("dtype == 'f32'", op=op), *listed)}
    assert ranks == {len(OPS[op].definition.axes)}


@pytest.mark.parametrize(("any_rank", "ranks"), [(False, {2}), (True, {1, 2, 3, 4})])
def test_a_users_op_has_other_ranks_only_if_it_says_so(any_rank, ranks):
    op = {"name": "own", "axes": ["rows", "cols"], "tensors": {"x": {}}, "reference": {"y": "-x"}}
    kernel = {"name": "k", "op": "own", "op_file": op | {"suites": {"any_rank": any_rank}}}
    kernel |= {"backend": "opencl", "variant": [{"source": "{}", "launch": [BY_THREAD]}]}
    cases = make_job({"kernel": kernel, "suite": "conformance"}).followed_suite(DEVICE).cases
    assert {len(case.shape) for case in cases} == ranks
