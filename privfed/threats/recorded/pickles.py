"""The refusal of a pickle, with the command by which its owner can convert it."""

import os
import shlex
import subprocess
from pathlib import Path

from privfed.data.formats.stored import read_start
from privfed.errors import InputError

_ZIP, _PICKLE, _NPY, _EARLY_TORCH = b"PK", b"\x80", b"\x93NUMPY", b"\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19"
_LOAD_TORCH = "s = torch.load(sys.argv[1], 'cpu', weights_only=True)"
_LOAD_PICKLE = "import pickle; s = pickle.load(open(sys.argv[1], 'rb'))"
_LOAD_NUMPY = (
    "s = numpy.load(sys.argv[1], allow_pickle=True); s = (s[s.files[0]] if hasattr(s, 'files') else s).tolist()"
)
# Flower's Parameters hold each array as the bytes of an .npy file.
_UNWRAP = "s = [numpy.load(io.BytesIO(t)) for t in s.tensors] if hasattr(s, 'tensors') else s"
# A list is numbered. Of a checkpoint's dictionaries, the one with the most arrays is the model's.
_SAVE = (
    "a = lambda d: {str(k): torch.as_tensor(v).detach().double().numpy() for k, v in "
    "(d.items() if isinstance(d, dict) else enumerate(d)) if hasattr(v, 'shape')}; "
    "parts = [d for d in s.values() if isinstance(d, dict)] if isinstance(s, dict) else []; "
    "numpy.savez(sys.argv[2], **max(map(a, [s, *parts]), key=len))"
)


def refusal(path: Path, cause: str, is_numpy: bool = False) -> InputError:
    """The error for weights that are neither safetensors nor .npz. Only the file's first bytes are looked at."""
    start = read_start(path)
    said = f"{path.name} is neither safetensors nor a plain .npz ({cause}). Pickles such as .pt are never loaded"
    if not start.startswith((_ZIP, _PICKLE, _NPY)):
        return InputError(f"{said}. Save the weights with safetensors.torch.save_file, or numpy.savez(path, *arrays)")
    load = _LOAD_TORCH if start.startswith(_ZIP) or _EARLY_TORCH in start else _LOAD_PICKLE
    if is_numpy or start.startswith(_NPY):
        load = _LOAD_NUMPY
    words = [str(path), f"{path}.npz"]
    files = subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
    return InputError(
        f"{said}, since they can run code. If you trust it and it holds a state dict, a checkpoint or a list of "
        f'arrays, convert it with\npython -c "import io, sys, numpy, torch; {load}; {_UNWRAP}; {_SAVE}" {files}'
    )
