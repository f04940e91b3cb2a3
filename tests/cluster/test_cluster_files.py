"""The files for clouds, checked offline."""

import json
import re
from importlib.resources import files

import jsonschema
import pytest
import yaml
from helpers import CHECKOUT

from kg_dist.cluster import ray_tasks
from kg_dist.config.parsing import load_config, parse_assignments


@pytest.fixture(scope="module")
def cluster():
    return yaml.safe_load((CHECKOUT / "cluster.yaml").read_text())


def test_the_launchers_file_follows_rays_schema(cluster):
    schema = json.loads((files("ray") / "autoscaler" / "ray-schema.json").read_text())
    jsonschema.validate(cluster, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(cluster | {"max_worker": 1}, schema)


def test_it_grows_gpu_nodes_with_python_311_and_opens_no_port(cluster):
    nodes = dict(cluster["available_node_types"])
    assert nodes.pop(cluster["head_node_type"])["resources"] == {"CPU": 0}
    assert all(node["min_workers"] < node["max_workers"] for node in nodes.values())
    assert cluster["max_workers"] == sum(node["max_workers"] for node in nodes.values())
    assert nodes["gpu"]["resources"]["GPU"] and "GPU" not in nodes["cpu"]["resources"]
    assert {key: f"!{value}" for key, value in nodes["gpu"]["labels"].items()} == ray_tasks.OFF_TRAINING_NODES
    assert "--python 3.11" in " ".join(cluster["setup_commands"])
    assert "--dashboard-host=127.0.0.1" in cluster["head_start_ray_commands"][-1]
    assert "security_group" not in cluster["provider"]


def test_the_manuals_jobs_take_real_options():
    page = (CHECKOUT / "docs" / "cluster.md").read_text(encoding="utf-8")
    job = yaml.safe_load((CHECKOUT / "kuberay.yaml").read_text())
    assert job["kind"] == "RayJob"
    for command in (job["spec"]["entrypoint"], re.search(r"ray job submit --address .*?[^\\]\n", page, re.DOTALL)[0]):
        options = load_config(None, parse_assignments(re.findall(r"\w+\.\w+=\S+", command))).cluster
        assert (options.gpu, options.autoscale, options.workers) == (True, True, 4)
