"""A SeaweedFS server on loopback, which speaks S3. It sends no telemetry, and its clients ask no metadata service."""

import json
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import pyarrow.fs

BUCKET = "graphs"


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def seaweed(folder, set_variable):
    """Sets the variables that lead to it, and gives them; none if `weed` is not installed."""
    if not shutil.which("weed"):
        yield {}
        return
    services = [f"{name}.port{kind}" for name in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports, key = dict(zip(services, free_ports(len(services)), strict=True)), secrets.token_hex(16)
    variables = {"AWS_ACCESS_KEY_ID": "tests", "AWS_SECRET_ACCESS_KEY": key, "AWS_EC2_METADATA_DISABLED": "true"}
    variables |= {"AWS_REGION": "us-east-1", "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{ports['s3.port']}"}
    for name, value in variables.items():
        set_variable(name, value)
    user = {"name": "tests", "credentials": [{"accessKey": "tests", "secretKey": key}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    command = ["weed", "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", f"-dir={folder}"]
    command += ["-s3", f"-s3.config={folder / 's3.json'}", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=64"]
    command += ["-volume.max=100", "-volume.minFreeSpace=0", *(f"-{name}={port}" for name, port in ports.items())]
    with (folder / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log, cwd=folder) as server:
        try:
            _make_bucket(server, folder / "log")
            yield variables
        finally:
            server.kill()


def _make_bucket(server, log):
    deadline = time.monotonic() + 90
    store, _ = pyarrow.fs.FileSystem.from_uri(f"s3://{BUCKET}?allow_bucket_creation=true")
    while True:
        try:
            store.create_dir(BUCKET)
            # While it makes its volumes a write stalls, is sent again, and may land late, over a newer one.
            for number in range(20):
                with store.open_output_stream(f"{BUCKET}/ready-{number}") as stream:
                    stream.write(bytes(2**20 if number == 0 else 1))
            return
        except OSError:
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.3)
