"""What the process's environment says about Ray, and the settings that keep a private Ray on this machine."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from kg_dist.config.schema import ClusterOptions

LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"


def in_ray_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def cluster_address(options: ClusterOptions) -> str | None:
    """The cluster that the user gave or that this job runs on; None if Ray would have to be started here."""
    ray = sys.modules.get("ray")
    connected = ray is not None and ray.is_initialized()
    return options.address or os.environ.get("RAY_ADDRESS") or ("auto" if in_ray_job() or connected else None)


def choose_engine(options: ClusterOptions) -> str:
    if options.engine != "auto":
        return options.engine
    return "ray" if options.workers > 1 or cluster_address(options) else "local"


def job_working_directory() -> Path | None:
    """The shipped copy of `--working-dir` that this job runs in. Ray deletes it afterwards."""
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if folder.parent.name == "working_dir_files"), None)


def quiet_settings(home: Path) -> dict[str, str]:
    """Variables for a one-machine Ray head that calls no outside address. `home` is a private, empty folder.

    Even with usage statistics off, a head asks cloud metadata services unless its home holds a launcher's file.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        "HOME": str(home),
        "RAY_AUTH_TOKEN_PATH": str(home / "auth_token"),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE,
        "NCCL_SOCKET_IFNAME": LOOPBACK_INTERFACE,
    }


@contextmanager
def variables_set(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
