"""Each compiled kernel gives the bits of its NumPy twin, at any thread count."""

import subprocess
import sys
import threading

import numpy as np
import pytest

from gaudit.engine import kernels, threads
from gaudit.engine.graph import PRIMITIVES
from gaudit.engine.windows import Windows
from gaudit.functions.registry import all_functions
from tests.functions.support import normal

all_functions()  # Defines every primitive.

WINDOWS = Windows(sizes=(9, 8), kernel=(3, 2), stride=(2, 1), dilation=(1, 2))
IDS = np.random.default_rng(0).integers(0, 11, (2, 300))
TIES_AND_NANS = np.where(normal((2, 5, 9, 8), 1) > 1.2, np.nan, normal((2, 5, 9, 8)).round())

# The kernel's name, its batched arguments, and its settings.
CALLS = [
    ("scan", [normal((2, 9, 39)), normal((1, 9, 40), 1)], {}),
    ("scan", [normal((1, 3, 39)), normal((1, 3, 40), 1)], {"reverse": True}),
    ("take_rows", [normal((2, 11, 5)), IDS], {}),
    ("take_rows", [normal((1, 5, 11)).mT, IDS[:1]], {}),
    ("add_rows", [normal((2, 300, 5)), IDS], {"count": 11}),
    ("add_rows", [normal((1, 5, 300)).mT, IDS[:1]], {"count": 11}),
    ("fold", [normal((2, 5, *WINDOWS.kernel, *WINDOWS.counts))], {"windows": WINDOWS}),
    (
        "window_argmax",
        [TIES_AND_NANS.reshape(*TIES_AND_NANS.shape[:2], -1)],
        {"taps": np.add.outer(*WINDOWS.offsets())},
    ),
]


@pytest.mark.parametrize("count", [1, 7])
@pytest.mark.parametrize(("name", "args", "params"), CALLS)
def test_a_kernel_runs_on_the_threads_named_and_gives_numpys_bits(monkeypatch, name, args, params, count):
    with monkeypatch.context() as patch:
        patch.setattr(threads, "compiled_kernels", lambda work: None)
        expected = PRIMITIVES[name].kernel(*args, **params)

    compiled, all_started, seen = getattr(kernels, name), threading.Barrier(count), set()

    def watched(*arguments):
        seen.add(threading.get_ident())
        all_started.wait(timeout=60)
        compiled(*arguments)

    monkeypatch.setattr(kernels, name, watched)
    with threads.exactly(count):
        found = PRIMITIVES[name].kernel(*args, **params)
    assert len(seen) == count
    assert (found.shape, found.tobytes()) == (expected.shape, expected.tobytes())


def test_small_work_does_not_load_numba(request):
    program = (
        "import sys; from tests.functions.support import normal, slopes\n"
        "slopes('max_pool1d(cumprod(x, 1), 2)[[0, 0]]', x=normal((8, 8)))\n"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=request.config.rootpath)


@pytest.mark.parametrize("shape", [(1, 3, 700_000), (1, 2_100_000), (2, 1500, 701)])
def test_large_numpy_kernels_give_the_same_bits_on_threads(shape):
    x = np.random.default_rng(0).uniform(0.999, 1.001, shape)
    with threads.exactly(7):
        np.testing.assert_array_equal(PRIMITIVES["mul"].kernel(x, x), x * x)
        np.testing.assert_array_equal(PRIMITIVES["cumprod"].kernel(x), np.cumprod(x, -1))
