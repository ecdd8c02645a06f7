"""Ray gives the local results, on a real cluster of two nodes on the loopback interface."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

import privfed
import reports
from privfed.execution.ray_cluster import gpu_share, quiet_environment, run_on_ray
from tests.privfed.execution.troubled import comparable
from tests.privfed.tables import write

pytest.importorskip("ray")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Ray clusters need Linux")

MODEL = """
import os, pathlib
from shipped_layers import layers

def make(shape, classes):
    pathlib.Path({notes!r}, "node-" + os.environ.get("NODE", "none")).touch()
    return layers(shape, classes)
"""
# The `ray` command, kept from looking up this machine's route to the internet to learn its own address.
RAY = """
from ray._private import services
from ray.scripts.scripts import main
services.node_ip_address_from_perspective = lambda *_: {!r}
main()
"""
# Once the run has read its files, they go, as if the nodes had never seen them.
DRIVER = """
import shutil, sys, privfed
study = privfed.Study.from_file("own/study.toml")
forget = lambda _: shutil.rmtree("own", ignore_errors=True)
privfed.run(study, "out", executor="ray", ray_address=sys.argv[1], progress=forget)
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def node(name, address, scratch, *options):
    command = [sys.executable, "-c", RAY.format(address), "start", "--block", "--num-cpus=1", "--disable-usage-stats"]
    command += [f"--node-ip-address={address}", "--object-store-memory=100000000", "--min-worker-port=0"]
    command += ["--max-worker-port=0", *options]
    environment = {**os.environ, **quiet_environment(scratch), "NODE": name, "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(command, env=environment, cwd=scratch, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any("Ray runtime started" in line for line in process.stdout)
            yield
        finally:
            for own in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    own.kill()


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    address = f"127.0.0.2:{(port := free_port())}"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # short, for Ray's socket paths
        head = ["--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={folder}"]
        with node("a", "127.0.0.2", Path(folder), *head), node("b", "127.0.0.3", Path(folder), f"--address={address}"):
            yield address


def test_two_nodes_give_the_local_results_without_the_files_and_though_a_worker_is_killed(tmp_path, cluster):
    (own := tmp_path / "own").mkdir()
    (own / "model.py").write_text(MODEL.format(notes=str(tmp_path)))
    (own / "shipped_layers.py").write_text("from privfed.models.catalogue import mlp as layers\n")
    shutil.copy(Path(__file__).parent / "troubled.py", own)
    study = privfed.Study(
        **{"data": write(own), "label_column": "outcome", "privacy": "record", "epsilons": [1, 3], "repeats": 2},
        **{"methods": f"{own}/troubled.py:Killed", "model": f"{own}/model.py:make", "audit": "once"},
        **{"attacks": ["lira", "analytic"], "shadows": 4, "settings": {"rounds": 3, "notes": str(tmp_path)}},
    )
    (own / "study.toml").write_text(study.to_toml())
    local = privfed.run(study, workers=1)
    (tmp_path / "once").touch()
    subprocess.run([sys.executable, "-c", DRIVER, cluster], cwd=tmp_path, check=True, timeout=400)
    assert not local.failed
    assert comparable(reports.load(tmp_path / "out")) == comparable(local)
    assert {path.name for path in tmp_path.iterdir()} == {"node-a", "node-b", "node-none", "out"}


@pytest.mark.parametrize(
    ("nodes", "device", "share"),
    [
        ([(128, 1)], "auto", 0.0078),
        ([(8, 3)], "auto", 0.3333),
        ([(2, 4), (0, 0)], "auto", 1),
        ([(4, 1), (60, 0)], "auto", 0),
        ([(4, 1), (60, 0)], "cuda", 0.25),
        ([(4, 1), (16, 2)], "cuda", 0.125),
        ([(4, 1)], "cpu", 0),
    ],
)
def test_every_core_can_have_a_job_with_its_share_of_a_gpu(nodes, device, share):
    assert gpu_share([{"CPU": cores, "GPU": gpus} for cores, gpus in nodes], device) == share


def test_a_cluster_without_a_gpu_is_refused_for_cuda():
    with pytest.raises(privfed.InputError, match="no GPU"):
        gpu_share([{"CPU": 4}], "cuda")


def test_our_ray_is_on_loopback_although_ray_was_imported_before(monkeypatch):
    import ray
    from ray._private import services

    def init(*_, **__):
        raise InterruptedError(ray.util.get_node_ip_address())

    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(ray, "init", init)
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda *_: "the machine's own")
    with pytest.raises(InterruptedError, match=r"^(127\.0\.0\.1|::1)$"):
        next(run_on_ray([], None, None, 1, None))
    assert ray.util.get_node_ip_address() == "the machine's own"


@pytest.mark.sweep
def test_without_an_address_a_local_ray_is_started(tmp_path):
    fields = {"method": "fedavg", "privacy": "none", "attack": "none", "repeats": 1}
    flags = [f"--{key}={value}" for key, value in fields.items()]
    command = [sys.executable, "-m", "privfed", "run", *flags, "--executor=ray", "--workers=1", f"--out={tmp_path}"]
    subprocess.run(command, env={k: v for k, v in os.environ.items() if k != "RAY_ADDRESS"}, check=True, timeout=400)
    assert comparable(reports.load(tmp_path)) == comparable(privfed.run(privfed.Study(**fields), workers=1))
