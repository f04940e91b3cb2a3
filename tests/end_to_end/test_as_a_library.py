"""kg-dist inside somebody else's program."""

import os
import pickle
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from helpers import assert_same_model, registered
from kg_dist_example import TuckER

import kg_dist

QUICK = {"model.dim": 8, "train.epochs": 3, "train.batch_size": 32, "cluster.threads": 1}
QUERY = {"head": "thing 0.0", "relation": "before"}


def python(code, *arguments, **where):
    result = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, timeout=200, **where
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


class WithDropout(TuckER):
    name = "with_dropout"

    def combine(self, anchors, relations):
        return super().combine(torch.nn.functional.dropout(anchors, 0.3, self.training), relations)


@pytest.mark.parametrize("scorer", ["distmult", "with_dropout"])
def test_runs_in_threads_equal_those_alone(graph, tmp_path, scorer):
    def train(name, seed):
        options = QUICK | {"seed": seed, "model.scorer": scorer, "rules.enabled": False}
        return kg_dist.train(graph.folder, out=tmp_path / f"{name}-{seed}", options=options)

    def draw_meanwhile():
        # A module's own dropout can only use torch's global generator, which other code may disturb.
        while scorer == "distmult" and not is_over.wait(0.0005):
            torch.rand(1)

    with registered(WithDropout), ThreadPoolExecutor(3) as pool:
        alone, is_over = [train("alone", seed) for seed in (1, 2)], threading.Event()
        pool.submit(draw_meanwhile)
        try:
            for first, second in zip(alone, list(pool.map(train, ["together"] * 2, (1, 2))), strict=True):
                assert_same_model(first, second)
        finally:
            is_over.set()


def test_importing_and_running_leave_the_process_as_it_was_and_a_fork_gets_a_message(dump, tmp_path):
    code = """
import multiprocessing, random, sys, warnings
def state():
    return warnings.filters[:], random.getstate(), multiprocessing.get_start_method(allow_none=True)
before = state()
import kg_dist
model = kg_dist.load(kg_dist.run(sys.argv[1], out=sys.argv[2], options={"model.dim": 8, "train.epochs": 1}))
expected = model.predict(**(query := {"head": "thing 0.0", "relation": "in"}))
assert state() == before
for method in ("fork", "spawn"):
    with multiprocessing.get_context(method).Pool(1) as pool:
        try:
            print(pool.apply_async(model.predict, (), query).get(100).equals(expected))
        except kg_dist.UserError as refusal:
            print(refusal)
"""
    forked, spawned = python(code, dump, tmp_path).splitlines()
    assert '"spawn"' in forked and spawned == "True"


def test_a_model_that_was_only_loaded_works_after_a_fork(trained):
    code = """
import multiprocessing, sys, kg_dist
model = kg_dist.load(sys.argv[1])
def answer():
    return len(model.predict(head="thing 0.0", relation="in"))
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(answer).get(100))
"""
    assert python(code, trained.folder) == "10\n"


def test_a_pickled_model_keeps_its_added_facts_and_its_identity(trained, tmp_path):
    folder = shutil.copytree(trained.folder / "model", tmp_path / "model")
    model, query = kg_dist.load(folder).with_links([("new", "in", "cluster 1")]), QUERY | {"head": "new"}
    sent = pickle.dumps(model)
    assert pickle.loads(sent).predict(**query).equals(model.predict(**query))
    shutil.rmtree(folder)
    late = pickle.loads(sent)
    with pytest.raises(kg_dist.UserError, match="has changed since"):
        late.predict(**query)


@pytest.fixture(params=["no_grad", "inference_mode", "float64", "autocast"])
def unusual_torch(request):
    return {
        "no_grad": torch.no_grad,
        "inference_mode": torch.inference_mode,
        "autocast": lambda: torch.autocast("cpu"),
        "float64": float64_by_default,
    }[request.param]


@contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_the_caller_s_torch_settings_change_nothing(trained, graph, tmp_path, unusual_torch):
    with unusual_torch():
        run = kg_dist.train(graph.folder, out=tmp_path, config=trained.folder / "config.yaml")
        answers = kg_dist.load(run).predict_many([("thing 0.0", "before", "?")]).drop("query")
    assert_same_model(run, trained)
    assert run.metrics["test"] == trained.metrics["test"]
    assert answers.equals(kg_dist.load(trained).predict(**QUERY))


@pytest.mark.parametrize("k", [None, 2.5, "3"])
def test_k_must_be_a_whole_number(trained, k):
    model = kg_dist.load(trained)
    for call in (
        lambda: model.predict(**QUERY, k=k),
        lambda: model.similar("thing 0.0", k),
        lambda: model.paths(**QUERY, tail="thing 1.0", k=k),
    ):
        with pytest.raises(kg_dist.UserError, match="not a whole number"):
            call()


def test_k_may_be_numpy_s_or_huge(trained, graph):
    model = kg_dist.load(trained)
    assert [len(model.predict(**QUERY, k=k, include_known=True)) for k in (np.int8(127), 10**30)] == [
        graph.entity_count
    ] * 2


def test_a_label_with_undecodable_bytes_gets_a_message(trained, dump, tmp_path):
    model, label = kg_dist.load(trained), "caf\udce9"
    for call in (
        lambda: model.predict(head=label, relation="in"),
        lambda: model.predict(**QUERY, candidates=[label]),
        lambda: model.predict(**QUERY, candidate_type=label),
        lambda: model.vectors([label]),
        lambda: model.score([(label, "in", "cluster 1")]),
        lambda: kg_dist.run(dump, out=tmp_path, options={"split.relations": [label]}),
        lambda: kg_dist.run(dump, out=tmp_path, options={"eval.relations": label}),
    ):
        with pytest.raises(kg_dist.UserError, match=r"caf\\udce9"):
            call()


@pytest.mark.parametrize("size", [10**9, 10**30])
@pytest.mark.parametrize("key", ["router.neighbours", "train.negatives", "model.dim"])
def test_a_size_that_no_machine_holds_gets_a_message(dump, tmp_path, key, size):
    with pytest.raises(kg_dist.UserError, match=key):
        kg_dist.run(dump, out=tmp_path, options={key: size, "train.corruption": "unif", "train.popular_negatives": 0})


def test_a_loaded_model_can_be_evaluated_but_is_no_path(trained):
    model = kg_dist.load(trained)
    assert kg_dist.evaluate(model) == trained.metrics["test"]
    with pytest.raises(kg_dist.UserError, match="but got a Model"):
        kg_dist.load(model)


def test_training_needs_nothing_that_windows_lacks(graph, tmp_path):
    code = """
import os, sys, types, psutil, kg_dist, torch
from kg_dist.core import memory
del os.sysconf, os.sched_getaffinity
sys.modules["resource"], memory.sys = None, types.SimpleNamespace(platform="win32")
psutil.Process.memory_info = lambda process: types.SimpleNamespace(peak_wset=123)
options = {"train.epochs": 1, "model.encoder": "plain", "rules.enabled": False, "cluster.kernels": "eager"}
print(kg_dist.train(sys.argv[1], out=sys.argv[2], options=options).metrics["workers"][0]["peak_memory_bytes"])
"""
    assert python(code, graph.folder, tmp_path) == "123\n"


def test_kernels_follow_a_changed_helper_and_need_no_writable_cache(tmp_path):
    (tmp_path / "main.py").write_text("from helper import *\n@compiled()\ndef kernel():\n    return value()\n")
    helper = "from kg_dist.ops.caching import compiled\n@compiled()\ndef value():\n    return {}\n"
    code = "import main; print(main.kernel(), sum(main.kernel.stats.cache_hits.values()))"
    found = []
    for value in (1, 1, 22):
        (tmp_path / "helper.py").write_text(helper.format(value))
        found.append(python(code, cwd=tmp_path))
    # A file in a folder's place stops even root from writing there.
    shutil.rmtree(tmp_path / "__pycache__")
    (tmp_path / "__pycache__").touch()
    found.append(python(code, cwd=tmp_path, env=os.environ | dict.fromkeys(("HOME", "XDG_CACHE_HOME"), __file__)))
    assert found == ["1 0\n", "1 1\n", "22 0\n", "22 0\n"]
