"""Data sets that are known by name."""

import gzip
from collections.abc import Callable
from pathlib import Path

import numpy as np

from privfed.data.source import Categories, Images, Source
from privfed.errors import InputError

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
FASHION_URL = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/"
# The publisher's checksums. Debian recompresses the files, and dpkg vouches for those.
FASHION_FILES = {
    "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
    "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
    "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
    "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
}
_CLOTHES = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")


def digits() -> Source:
    from sklearn.datasets import load_digits  # slow to import

    bunch = load_digits()
    return Source(
        "digits",
        Images(bunch.images[:, None], (0, 16)),
        Categories("digit", bunch.target, tuple("0123456789")),
        credit="Alpaydin and Kaynak, UCI Machine Learning Repository, as bundled with scikit-learn",
    )


def fashion_mnist() -> Source:
    train_images, train_labels, test_images, test_labels = (_read_idx(_fashion_file(name)) for name in FASHION_FILES)
    labels = np.concatenate([train_labels, test_labels]).astype(np.int64)
    return Source(
        "fashion-mnist",
        Images(np.concatenate([train_images, test_images])[:, None], (0, 255)),
        Categories("article", labels, _CLOTHES),
        is_test=np.arange(len(labels)) >= len(train_labels),
        credit="Zalando Research, MIT licence",
    )


def _fashion_file(name: str) -> Path:
    if (DEBIAN_FASHION / name).is_file():
        return DEBIAN_FASHION / name
    import pooch

    cache = pooch.create(pooch.os_cache("privfed"), FASHION_URL, registry=FASHION_FILES, env="PRIVFED_CACHE")
    try:
        return Path(cache.fetch(name))
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if "hash" in str(error) else type(error).__name__
        raise InputError(
            f"data: could not download {FASHION_URL}{name} ({cause}). Install Debian's package "
            f"dataset-fashion-mnist, or put the four original files in {cache.abspath}"
        ) from error


def _read_idx(path: Path) -> np.ndarray:
    try:
        content = gzip.decompress(path.read_bytes())
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)
    except (OSError, EOFError, ValueError, IndexError) as error:
        raise InputError(f"data: {path} is damaged ({error}). Install or download it again") from error


BUILT_IN: dict[str, Callable[[], Source]] = {"digits": digits, "fashion-mnist": fashion_mnist}
