"""Links in the scratch copy, which become copies when they are to be written."""

import shutil
from pathlib import Path


def make_own(path: Path, root: Path) -> None:
    """Replace each link on the way from `root` to `path`: a file by its copy, and a folder by one full of links."""
    for link in reversed([path, *path.parents]):
        if not (link.is_relative_to(root) and link.is_symlink()):
            continue
        target = link.resolve()
        link.unlink()
        if target.is_dir():
            link.mkdir()
            for child in target.iterdir():
                (link / child.name).symlink_to(child)
        elif target.exists():
            shutil.copy2(target, link)
