"""The cases of an imported model run with the built-ins."""

from opgauge.files import load_job
from tests.support.commands import opgauge
from tests.support.devices import failures, run_cases
from tests.support.gguf_files import write_gguf


def test_a_quantised_llama_passes(worker, vulkan, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    opgauge("import", write_gguf(), "--dim", "tokens=5", "--dim", "context=37")
    cases = load_job("net.job.json").cases
    assert {"attention", "glu", "layernorm", "matmul", "rope"} <= {case.op for case in cases}
    assert failures(cases, run_cases(worker, vulkan, cases)) == []
