"""What the recorder can't follow, and what it does not let the program do. None of this is a sandbox."""

import os
import socket
import sys
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

from .hooks import AfterImport, around
from .links import make_own
from .places import is_called_by_user, is_importing, is_users, named, place, users_frame
from .session import Session

_FRAMEWORKS = {"jax": "JAX", "tensorflow": "TensorFlow", "keras": "Keras", "mxnet": "MXNet", "paddle": "PaddlePaddle"}
_FRAMEWORKS |= {"cupy": "CuPy", "mlx": "MLX", "ray": "Ray", "mpi4py": "MPI"}
_PROCESSES = {"subprocess.Popen", "os.fork", "os.forkpty", "os.system", "os.exec", "os.posix_spawn", "os.spawn"}
_CHANGES = {"os.mkdir": 1, "os.remove": 1, "os.rmdir": 1, "os.rename": 2, "os.truncate": 1, "shutil.rmtree": 1}
_WRITING = os.O_WRONLY | os.O_RDWR
_WORKERS, _COMPILED = "other processes", "compiled graphs (torch.compile, TorchScript)"
_LOCAL = getattr(socket, "AF_UNIX", None)


class Guards:
    """The hooks that keep a program from the network and the user's folder, and note what the recorder can't follow."""

    def __init__(self, session: Session, imports: AfterImport) -> None:
        self._session, self._inside = session, threading.local()
        self._original = Path(session.plan.original)
        sys.addaudithook(self._audited)
        threading.setprofile(self._in_thread)
        for module, title in _FRAMEWORKS.items():
            imports.of(module, partial(self._imported, title))
        imports.of("multiprocessing.process", lambda module: self._forbid(module.BaseProcess, "start", _WORKERS, False))

    def watch_torch(self, torch: Any) -> None:
        for owner in (torch, torch.nn.Module):
            self._forbid(owner, "compile", _COMPILED, True)
        for name in ("script", "trace", "load"):
            self._forbid(torch.jit, name, _COMPILED, True)
        self._forbid(torch.distributed, "init_process_group", "distributed training (DDP)", False)

    def may_write(self, path: str) -> None:
        """Large files, and the folders beside the program's, are links in the scratch copy until they are written."""
        target = Path(os.path.abspath(path))
        if target.is_relative_to(root := Path(self._session.plan.root)):
            make_own(target, root)
        elif target.resolve().is_relative_to(self._original):
            raise PermissionError(f"privfed does not let the program change {target}. Use a relative path.")

    def _forbid(self, owner: Any, name: str, what: str, only_if_direct: bool) -> None:
        def called(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
            if is_called_by_user() or not (only_if_direct or is_importing()):
                self._give_up(what)
            return original(*arguments, **options)

        if hasattr(owner, name):
            around(owner, name, called)

    def _give_up(self, what: str, where: str | None = None) -> None:
        self._session.cannot_follow(what, where)
        self._session.finish("unfollowed")

    def _imported(self, title: str, _: Any) -> None:
        if is_called_by_user(("<frozen importlib",)):
            self._session.once("framework", what=title, place=place())

    def _in_thread(self, frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and is_users(frame.f_code.co_filename):
            self._give_up("threads", named(frame.f_code.co_filename, frame.f_lineno))

    def _audited(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not event.startswith(("o", "s")) or getattr(self._inside, "hook", False):
            return
        self._inside.hook = True
        try:
            if event == "open" and arguments[2] & _WRITING:
                self._opened(arguments[0])
            elif event in _CHANGES and arguments[-1] in (-1, None):
                for path in arguments[: _CHANGES[event]]:
                    if event != "os.mkdir" or not os.path.exists(path):
                        self.may_write(os.fsdecode(path))
            elif event in _PROCESSES and is_called_by_user(("subprocess.py", "joblib", "concurrent", "<frozen os")):
                self._give_up(_WORKERS)
            elif event == "socket.getaddrinfo" or (event == "socket.connect" and arguments[0].family != _LOCAL):
                self._refuse_network(arguments[0] if event == "socket.getaddrinfo" else arguments[1][0])
        finally:
            self._inside.hook = False

    def _opened(self, file: Any) -> None:
        if isinstance(file, int) or (path := os.path.abspath(os.fsdecode(file))).startswith("/dev/"):
            return
        self.may_write(path)
        if users_frame() and not is_importing() and not path.startswith(self._session.plan.out):
            is_local = self._session.plan.is_client_level and self._session.node is not None
            self._session.once("written", path=path, place=place(), is_local=is_local)

    def _refuse_network(self, host: Any) -> None:
        self._session.once("network", host=str(host), place=place())
        raise OSError(f"privfed does not let the program use the network, and it asked for {host}")
