"""A GPU is a key in many caches, and keeps its hash."""

import pickle
import subprocess
import sys
from dataclasses import replace

from tracekit.gpu.load import load_gpu


def test_a_changed_gpu_does_not_keep_the_old_hash():
    gpu = load_gpu("h100")
    assert len({hash(gpu), hash(replace(gpu, latency=replace(gpu.latency, l1=99)))}) == 2


def test_a_pickled_gpu_is_the_same_key_in_another_process():
    hash(gpu := load_gpu("h100"))
    code = "import pickle, sys; from tracekit.gpu.load import load_gpu; "
    code += "assert pickle.load(sys.stdin.buffer) in {load_gpu('h100')}"
    assert subprocess.run([sys.executable, "-c", code], input=pickle.dumps(gpu)).returncode == 0
