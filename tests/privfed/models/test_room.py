import pytest

from accounting.streams import Streams
from privfed import InputError
from privfed.models.networks.architectures import named_network
from privfed.tasks import Classification


def network(model, shape):
    return named_network(model, shape, Classification(10), Streams.from_seed(0))


@pytest.mark.parametrize(
    ("model", "shape", "said"),
    [
        ("cnn", (1, 64, 64), "weights are too many"),
        ("cnn", (1, 28, 28), "1,663,370 weights it needs"),
        ("mlp", (2**15,), "2,097,866 weights it needs"),
        ("resnet8", (1, 256, 256), "77,754 weights it needs"),
        pytest.param("resnet8", (3, 2**15, 2**15), "78,042 weights it needs", marks=pytest.mark.sweep),
    ],
)
def test_a_model_too_large_for_one_client_is_refused(model, shape, said, monkeypatch):
    monkeypatch.setattr("privfed.models.room.memory_of", lambda device: 50e6)
    with pytest.raises(InputError, match=f"{said}.* GB. Use a smaller model"):
        network(model, shape)
    assert network(model, (1, 8, 8)).size


def test_weights_that_no_machine_could_hold_are_refused_before_they_are_filled(tmp_path):
    (tmp_path / "net.py").write_text("from torch import nn\ndef make(): return nn.Linear(10**7, 10**7)\n")
    for model in ("cnn", f"{tmp_path}/net.py:make"):
        with pytest.raises(InputError, match="weights are too many"):
            network(model, (1, 2**16, 2**16))
