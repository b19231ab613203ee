"""A detector frame is decompressed, filtered and blurred, with each event profiled."""

import sys

import numpy as np
import pyopencl as cl
from scipy import ndimage
from silx.opencl.codec.byte_offset import ByteOffset
from silx.opencl.convolution import Convolution
from silx.opencl.medfilt import MedianFilter2D

context = cl.create_some_context(interactive=False)
frame = np.random.default_rng(3).integers(0, 100, (32, 32), np.int32)

# In CBF's byte-offset code, a step between neighbours of under 128 is one signed byte.
packed = np.diff(frame.ravel(), prepend=0).astype(np.int8).tobytes()
codec = ByteOffset(len(packed), frame.size, ctx=context)
decoded = [codec.decode(packed).get().reshape(frame.shape) for _ in range(2)]

median = MedianFilter2D(frame.shape, (3, 3), ctx=context, profile=True)
filtered = median.medfilt2d(median.medfilt2d(decoded[0].astype(np.float32)))

events = [noted.event for noted in median.events if hasattr(noted, "event")]
assert events and all(event.profile.end >= event.profile.start > 0 for event in events)

weights = np.array([0.25, 0.5, 0.25], np.float32)
blur = Convolution(frame.shape, weights, ctx=context, extra_options={"dont_use_textures": True})
blurred = blur(blur(filtered))

np.testing.assert_array_equal(decoded, [frame, frame])
expected = ndimage.median_filter(ndimage.median_filter(frame, 3, mode="nearest"), 3, mode="nearest")
np.testing.assert_array_equal(filtered, expected)
np.savez(sys.argv[1], decoded=decoded, filtered=filtered, blurred=blurred)
