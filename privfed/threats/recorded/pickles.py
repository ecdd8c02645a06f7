"""The refusal of a pickle, with the command by which its owner can convert it."""

import os
import shlex
import subprocess
from pathlib import Path

from privfed.data.formats.stored import read_start
from privfed.errors import InputError

_ZIP, _PICKLE, _EARLY_TORCH = b"PK", b"\x80", b"\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19"
_LOAD_TORCH = "s = torch.load(sys.argv[1], 'cpu', weights_only=True)"
_LOAD_PICKLE = "import pickle; s = pickle.load(open(sys.argv[1], 'rb'))"
# A list is numbered. Of a checkpoint's dictionaries, the one with the most arrays is the model's.
_SAVE = (
    "a = lambda d: {str(k): torch.as_tensor(v).detach().double().numpy() for k, v in "
    "(d.items() if isinstance(d, dict) else enumerate(d)) if hasattr(v, 'shape')}; "
    "parts = [d for d in s.values() if isinstance(d, dict)] if isinstance(s, dict) else []; "
    "numpy.savez(sys.argv[2], **max(map(a, [s, *parts]), key=len))"
)


def refusal(path: Path, cause: str) -> InputError:
    """The error for weights that are neither safetensors nor .npz. Only the file's first bytes are looked at."""
    start = read_start(path)
    said = f"{path.name} is neither safetensors nor .npz ({cause}). Pickles such as .pt are never loaded"
    if not start.startswith((_ZIP, _PICKLE)):
        return InputError(f"{said}. Save the weights with safetensors.torch.save_file, or numpy.savez(path, *arrays)")
    load = _LOAD_TORCH if start.startswith(_ZIP) or _EARLY_TORCH in start else _LOAD_PICKLE
    words = [str(path), f"{path}.npz"]
    files = subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
    return InputError(
        f"{said}, since they can run code. If you trust it and it holds a state dict, a checkpoint or a list of "
        f'arrays, convert it with\npython -c "import sys, numpy, torch; {load}; {_SAVE}" {files}'
    )
