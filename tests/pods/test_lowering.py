import pytest

from fashion_its.runtime.mesh import device_mesh
from fashion_its.training import costs
from tests.program import run_json
from tests.training.support import small_job


def traced(posts=7, negatives=37, devices=8, preset="paper"):
    data = f"synthetic:owners=200,posts={posts},image=12,items={90 * (preset == 'pod')}"
    sizes = {"train__negatives": negatives, "train__tile": 16, "train__tables": "sharded"}
    job = small_job(preset, data, precision="bfloat16", **sizes)
    return costs.trace_step(job, device_mesh(devices))


@pytest.mark.parametrize("preset", ["paper", "pod", "pcd"])
def test_the_sharded_step_lowers_for_accelerators(preset, monkeypatch):
    monkeypatch.setattr("fashion_its.runtime.precision.on_cpu", lambda: False)
    step = traced(preset=preset)
    for platform in ("tpu", "cuda"):
        text = step.lower(lowering_platforms=(platform,)).as_text()
        assert "stablehlo.all_reduce" in text
        assert "callback" not in text


def test_what_devices_exchange_grows_with_neither_the_store_nor_the_negatives():
    small, large = (costs.count(traced(*sizes), 8) for sizes in [(7, 500), (70, 5000)])
    assert large["bytes"] == small["bytes"] > 0
    assert large["flops"] > 3 * small["flops"]


def test_the_estimate_divides_the_work_among_devices():
    small = {"config.train.batch_size": 16, "config.train.negatives": 256, "config.model.width": 8}
    data = "synthetic:vocabulary=0"
    one, eight = run_json("estimate", small, config="paper", data=data, devices="1,8", posts=9000)
    assert one["exchanged_mb"] == 0 < eight["exchanged_mb"]
    assert eight["gflop"] < one["gflop"] / 2
    assert 0 < eight["memory_gb"] < one["memory_gb"]
