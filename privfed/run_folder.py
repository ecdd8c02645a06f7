"""Taking hold of a run's folder."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

import reports
from privfed.errors import InputError
from privfed.files import check_writable
from reports.folder import RESULTS, is_from_later_version

MARK = ".privfed"
RECONSTRUCTIONS, CANDIDATES = "reconstructions.npz", "candidates.csv"
_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini", "lost+found")


def check_folder(folder: Path) -> None:
    """It must be new, empty, or an earlier run's."""
    check_writable(folder)
    if folder.exists() and not (folder / MARK).is_dir() and any(path.name not in _LITTER for path in folder.iterdir()):
        try:
            reports.load(folder / RESULTS)
        except reports.ReportError:
            raise InputError(
                f"out: {folder} holds files, and no {RESULTS} that this version wrote. Choose a new or empty folder"
            ) from None
    elif (folder / RESULTS).exists() and is_from_later_version(folder / RESULTS):
        raise InputError(f"out: a later version of privfed wrote {folder}. Upgrade, or choose another folder")


def note_on_records(names: list[str]) -> str:
    """The warning on the files that `privfed attack` writes."""
    holds = {RECONSTRUCTIONS: "holds private records and labels", CANDIDATES: "holds records' membership scores"}
    files = ", and ".join(f"{name} {holds[name]}" for name in names)
    return f"In this folder, {files}. Remove such files before you share it."


def warnings_on_records(folder: Path) -> list[str]:
    """Log and return a warning if `privfed attack` has left its files in a study's folder."""
    if not (names := [name for name in (RECONSTRUCTIONS, CANDIDATES) if (folder / name).exists()]):
        return []
    logging.getLogger("privfed").warning(note := note_on_records(names))
    return [note]


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """The lock is the operating system's, so it ends with the process, however that ends."""
    check_folder(folder)
    lock = FileLock(folder / MARK / "lock", timeout=0)
    try:
        (folder / MARK).mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"out: another run is writing to {folder}. Wait for it, or choose another folder") from None
    except OSError as error:
        raise InputError(
            f"out: can't write to {folder}: {error.strerror}. Free some space, or choose another"
        ) from error
    try:
        for place in (folder, folder / "figures", folder / MARK):
            for leftover in place.glob(".*.*.partial"):
                leftover.unlink(missing_ok=True)
        yield
    finally:
        lock.release()
