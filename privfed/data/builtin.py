"""Data sets that are known by name."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from privfed.data.arrays import from_arrays
from privfed.data.formats.cifar import read_cifar
from privfed.data.formats.idx import idx_arrays
from privfed.data.options import Options
from privfed.data.source import Categories, Images, Source
from privfed.errors import InputError
from privfed.user_cache import cache_folder

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
FASHION_URL = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/"
MNIST_URL = "https://ossci-datasets.s3.amazonaws.com/mnist/"
CIFAR_URL = "https://www.cs.toronto.edu/~kriz/"
# The publishers' checksums. Debian recompresses the files, and dpkg vouches for those.
FASHION_FILES = {
    "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
    "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
    "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
    "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
}
MNIST_FILES = {
    "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
}
CIFAR_FILES = {
    "cifar10": {"cifar-10-binary.tar.gz": "md5:c32a1d4ab5d03f1284b67883e8d87530"},
    "cifar100": {"cifar-100-binary.tar.gz": "md5:03b5dce01913d631647c71ecec9e9cb8"},
}
_CLOTHES = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")


def digits() -> Source:
    """The 8 × 8 images of digits that come with scikit-learn."""
    from sklearn.datasets import load_digits  # slow to import

    bunch = load_digits()
    return Source(
        "digits",
        Images(bunch.images[:, None], (0, 16)),
        Categories("digit", bunch.target, tuple("0123456789")),
        credit="Alpaydin and Kaynak, UCI Machine Learning Repository, as bundled with scikit-learn",
    )


def fashion_mnist() -> Source:
    """Fashion-MNIST, from Debian's package if that is installed, and otherwise downloaded once."""
    files = [DEBIAN_FASHION / name for name in FASHION_FILES]
    if not all(path.is_file() for path in files):
        files = _downloaded("fashion-mnist", FASHION_URL, FASHION_FILES)
    source = _from_idx("fashion-mnist", files, "Zalando Research, MIT licence")
    names = tuple(_CLOTHES[int(number)] for number in source.labels.names)
    return replace(source, labels=Categories("article", source.labels.codes, names))


def mnist() -> Source:
    """MNIST, downloaded once."""
    return _from_idx("mnist", _downloaded("mnist", MNIST_URL, MNIST_FILES), "LeCun, Cortes and Burges")


def cifar(name: str, label_column: str | None = None) -> Source:
    """CIFAR-10 or CIFAR-100 by its built-in name, downloaded once."""
    (archive,) = _downloaded(name, CIFAR_URL, CIFAR_FILES[name])
    return replace(read_cifar(archive, label_column), name=name, credit="Krizhevsky, Nair and Hinton")


def _from_idx(name: str, files: list[Path], credit: str) -> Source:
    source = from_arrays(name, idx_arrays([path for path in files if "images" in path.name]), Options())
    assert isinstance(source.features, Images)
    return replace(source, features=Images(source.features.pixels, (0, 255)), credit=credit)


def _downloaded(name: str, url: str, checksums: dict[str, str]) -> list[Path]:
    import pooch

    cache = pooch.create(cache_folder() / name, url, registry=checksums)
    try:
        return [Path(cache.fetch(file)) for file in checksums]
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if "hash" in str(error) else type(error).__name__
        package = " Debian's package dataset-fashion-mnist also serves." if name == "fashion-mnist" else ""
        raise InputError(
            f"data: could not download {name} from {url} ({cause}). Put {', '.join(checksums)} in {cache.abspath}, "
            f"or give their folder as --data.{package}"
        ) from error


BUILT_IN: dict[str, Callable[[], Source]] = {
    "digits": digits,
    "fashion-mnist": fashion_mnist,
    "mnist": mnist,
    "cifar10": lambda: cifar("cifar10"),
    "cifar100": lambda: cifar("cifar100"),
}
