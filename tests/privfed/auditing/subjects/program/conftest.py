import numpy as np
import pytest


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(200, 8))
    path = tmp_path_factory.mktemp("data") / "table.csv"
    np.savetxt(path, np.c_[x, x[:, 0] > 0], "%.6g", ",", header="a,b,c,d,e,f,g,h,label", comments="")
    return path
