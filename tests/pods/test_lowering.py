import os
import subprocess
import sys

import pytest
from jax.sharding import AbstractDevice, AbstractMesh

from fashion_its.runtime.mesh import AXIS, device_mesh
from fashion_its.studies import gpu_counts
from fashion_its.studies.targets import tpu_mesh
from fashion_its.training import costs
from tests.program import run_json, slow
from tests.training.support import small_job


def traced(posts=7, negatives=37, mesh=None, preset="paper", gradient="full"):
    data = f"synthetic:owners=200,posts={posts},image=12,items={90 * (preset == 'pod')}"
    sizes = {"train__negatives": negatives, "train__tile": 16, "train__tables": "sharded"}
    job = small_job(preset, data, precision="bfloat16", train__gradient=gradient, **sizes)
    return costs.trace_step(job, mesh or device_mesh(8))


H100 = AbstractMesh((8,), (AXIS,), abstract_device=AbstractDevice("NVIDIA H100", 132, "gpu"))


@pytest.mark.parametrize(("preset", "gradient"), [("pod", "sampled"), ("pcd", "full")])
def test_the_sharded_step_lowers_for_a_tpu(preset, gradient):
    step = traced(mesh=tpu_mesh(8), preset=preset, gradient=gradient)
    text = step.lower(lowering_platforms=("tpu",)).as_text()
    assert "stablehlo.all_reduce" in text
    assert ("tpu_custom_call" in text) == (gradient == "sampled")
    assert "callback" not in text


@pytest.mark.parametrize("preset", ["paper", slow("pod")])
def test_a_gpus_step_has_no_branch_and_no_loop_of_unknown_length(preset):
    step = traced(mesh=H100, preset=preset, gradient="sampled")
    names = {equation.primitive.name for equation, _ in costs.equations(step.jaxpr.jaxpr)}
    assert {"scan", "psum"} <= names
    assert not names & {"while", "cond"}


HLO = """
%picked (a: f32[1000,8], b: s32[2]) -> f32[2,8] {
  %b = s32[2]{0} parameter(1)
  %a = f32[1000,8]{1,0} parameter(0)
  ROOT %g = f32[2,8]{1,0} gather(%a, %b), offset_dims={1}
}
%turn (t: (f32[1000,8], s32[2])) -> (f32[1000,8], s32[2]) {
  %t = (f32[1000,8]{1,0}, s32[2]{0}) parameter(0)
  %x = f32[1000,8]{1,0} get-tuple-element(%t), index=0
  %i = s32[2]{0} get-tuple-element(%t), index=1
  ROOT %f = f32[2,8]{1,0} fusion(%x, %i), kind=kLoop, calls=%picked
}
ENTRY %main (p: bf16[4]) -> bf16[4] {
  %p = bf16[4]{0} parameter(0)
  %u = () while(%p), condition=%c, body=%turn, backend_config={"known_trip_count":{"n":"3"}}
  %v = () while(%p), condition=%c, body=%turn
  ROOT %o = bf16[4]{0} copy(%p)
}
"""


def test_counts_follow_loops_and_charge_a_gather_only_for_what_it_reads():
    assert gpu_counts.count(HLO) == {"kernels": 5, "host_waits": 1, "bytes": 4 * 136 + 16}


@pytest.mark.parametrize("gradient", [slow("full"), "sampled"])
def test_what_devices_exchange_grows_with_neither_the_store_nor_the_negatives(gradient):
    sizes = [(7, 500), (70, 5000)]
    small, large = (costs.count(traced(*each, gradient=gradient), 8) for each in sizes)
    assert large["bytes"] == small["bytes"] > 0
    assert large["flops"] > 2 * small["flops"]


@pytest.mark.slow
def test_the_estimate_divides_the_work_among_devices():
    small = {"config.train.batch_size": 16, "config.train.negatives": 256, "config.model.width": 8}
    data = "synthetic:vocabulary=0"
    one, eight = run_json("estimate", small, config="paper", data=data, devices="1,8", posts=9000)
    assert one["exchanged_mb"] == 0 < eight["exchanged_mb"]
    assert eight["gflop"] < one["gflop"] / 2
    assert 0 < eight["memory_gb"] < one["memory_gb"]


def test_a_job_that_is_pinned_to_gpus_does_not_train_on_a_cpu(tmp_path):
    command = [sys.executable, "-m", "fashion_its", "train", "--data=synthetic", "--workdir=run"]
    pinned = os.environ | {"JAX_PLATFORMS": "cuda,cpu", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=tmp_path, env=pinned, capture_output=True, text=True)
    assert (done.returncode, "needs a cuda device" in done.stderr) == (3, True)
