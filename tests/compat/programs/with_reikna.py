"""A Fourier transform there and back, a transpose and a reduction, through reikna's own buffers."""

import sys

import numpy as np
import pyopencl as cl
from reikna.algorithms import Reduce, Transpose, predicate_sum
from reikna.cluda import ocl_api
from reikna.fft import FFT

context = cl.create_some_context(interactive=False)
thread = ocl_api().Thread(cl.CommandQueue(context))
random = np.random.default_rng(2)


def apply(computation, array):
    out = thread.empty_like(computation.parameter.output)
    computation(out, array)
    return out


signal = random.random((8, 128), np.float32).view(np.complex64)
waves = thread.to_device(signal)
transform = FFT(waves, axes=(1,)).compile(thread)
spectrum = apply(transform, waves)
transform(waves, spectrum, inverse=True)

numbers = random.integers(0, 1000, (40, 40), np.int32)
table = thread.to_device(numbers)
transpose = Transpose(table).compile(thread)
add_rows = Reduce(table, predicate_sum(np.int32), axes=(1,)).compile(thread)
row_sums = apply(add_rows, table)
for _ in range(3):
    table = apply(transpose, table)
column_sums = apply(add_rows, table)
column_sums_again = apply(add_rows, table)

results = {
    "spectrum": spectrum.get(),
    "waves": waves.get(),
    "table": table.get(),
    "sums": np.stack([row_sums.get(), column_sums.get(), column_sums_again.get()]),
}
np.testing.assert_allclose(results["spectrum"], np.fft.fft(signal), atol=1e-3)
np.testing.assert_array_equal(results["sums"], [numbers.sum(1), numbers.sum(0), numbers.sum(0)])
np.savez(sys.argv[1], **results)
