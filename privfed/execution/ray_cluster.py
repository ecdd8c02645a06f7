"""Ray. The data set and the user's files travel through its object store, so nodes need share no file system."""

import logging
import math
import os
import site
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from privfed.data.dataset import Dataset
from privfed.errors import InputError
from privfed.execution.jobs import WORKER_DIED, Failure, Setting, Work, run_job
from privfed.version import code_version

_RETRIES, _QUEUED_FOR_EACH_CORE = 3, 4
_PARTS_OF_A_GPU = 10_000  # the finest share that Ray accepts
_LOG = logging.getLogger("privfed")


@dataclass(frozen=True)
class _Shipment:
    """`home` is the user's home folder, for a Ray that was started here under another."""

    version: str
    setting: Setting
    home: str | None


def require_ray() -> None:
    """Raise InputError if Ray is not installed."""
    if find_spec("ray") is None:
        raise InputError("executor: ray is not installed. In privfed's folder, run: pip install '.[ray]'")


def run_on_ray(
    works: Sequence[Work], dataset: Dataset, setting: Setting, workers: int, address: str | None
) -> Iterator[tuple[int, Any]]:
    """Run the works on the Ray cluster at `address`, or on a local one. Yield each one's index and product."""
    with _connected(address or os.environ.get("RAY_ADDRESS"), workers) as (ray, home):
        share = gpu_share([node["Resources"] for node in ray.nodes() if node["Alive"]], setting.device)
        setting = setting if share else replace(setting, device="cpu")
        on_ray = ray.remote(num_cpus=1, num_gpus=share, max_retries=_RETRIES, max_calls=0)(_run)
        shared = ray.put(dataset), ray.put(_Shipment(code_version(), setting, home))
        waiting = list(enumerate(works))[::-1]
        running: dict[Any, int] = {}
        try:
            while waiting or running:
                while waiting and len(running) < _QUEUED_FOR_EACH_CORE * ray.cluster_resources().get("CPU", 1):
                    position, work = waiting.pop()
                    running[on_ray.remote(work, *shared)] = position
                for done in ray.wait(list(running), timeout=1)[0]:
                    yield running.pop(done), _returned(ray, done)
        finally:
            for reference in running:
                ray.cancel(reference, force=True)


def gpu_share(nodes: Sequence[Mapping[str, float]], device: str) -> float:
    """The part of a GPU that a job asks for, so that each core of a node with GPUs can have a job. 0 is the CPU.

    Ray runs a job that asks for a GPU only where there is one, so `auto` asks only if every node has one.
    """
    working = [node for node in nodes if node.get("CPU", 0) >= 1]
    cores_for_each_gpu = [math.ceil(node["CPU"] / node["GPU"]) for node in working if node.get("GPU")]
    if not working or (device == "cuda" and not cores_for_each_gpu):
        raise InputError(f"executor: the Ray cluster has no {'GPU' if working else 'CPU'}. Add a node that has one")
    if device == "cpu" or not cores_for_each_gpu:
        return 0
    if device == "auto" and len(cores_for_each_gpu) < len(working):
        _LOG.info("Some Ray nodes have no GPU, so all compute on the CPU. --device cuda uses the others alone.")
        return 0
    return max(1, _PARTS_OF_A_GPU // max(cores_for_each_gpu)) / _PARTS_OF_A_GPU


def _returned(ray: Any, reference: Any) -> Any:
    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        return Failure(f"a Ray worker could not start the job: {error.cause!r}. Install this privfed on every node")
    except ray.exceptions.RayError:
        return Failure(WORKER_DIED)


def _run(work: Work, dataset: Dataset, shipment: _Shipment) -> Any:
    if code_version() != shipment.version:
        return Failure(f"a Ray node has {code_version()}, and this machine {shipment.version}. Install the same on all")
    if shipment.home is not None:
        os.environ["HOME"] = shipment.home
    warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # no job writes to the data set
    return run_job(work, dataset, shipment.setting)


@contextmanager
def _connected(address: str | None, workers: int) -> Iterator[tuple[Any, str | None]]:
    """A program that is already connected to Ray stays so."""
    import ray

    with ExitStack() as stack:
        if ray.is_initialized():
            home = None
        elif address:
            home = None
            _join(ray, address)
            stack.callback(ray.shutdown)
        else:
            home, scratch = str(Path.home()), Path(stack.enter_context(tempfile.TemporaryDirectory()))
            with _on_loopback(), _environment(quiet_environment(scratch)):
                ray.init("local", num_cpus=workers, include_dashboard=False, logging_level=logging.ERROR)
            stack.callback(ray.shutdown)
        yield ray, home


@contextmanager
def _on_loopback() -> Iterator[None]:
    """Ray reads this switch once, when it is imported: its new processes from the environment, and this one before.

    No argument of `ray.init` does the same, since it replaces a loopback address by the machine's own.
    """
    from ray._private import ray_constants

    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        with _environment({ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}):
            yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


def _join(ray: Any, address: str) -> None:
    try:
        ray.init(address, logging_level=logging.ERROR)
    except Exception as error:
        raise InputError(
            f"ray_address: can't join a Ray cluster at {address} ({str(error).strip()[:200]}). Give the HOST:PORT "
            "that `ray start --head` printed, and run this on one of its nodes"
        ) from error


def quiet_environment(scratch: Path) -> dict[str, str]:
    """Even without usage statistics, Ray's head asks cloud metadata services where it is, unless it finds this file."""
    (scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {"HOME": str(scratch), "PYTHONUSERBASE": site.getuserbase(), "RAY_USAGE_STATS_ENABLED": "0"}


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
