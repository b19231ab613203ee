"""The programs that the test bed has recordings of. Each makes `ROUNDS` like rounds of launches."""

import sys

from clmap.workloads import registry

ROUNDS = 6
MAX_LAUNCHES = 200
"""In one round of a workload, which gets its largest size that keeps to this."""

WORKLOAD = """
import sys, pyopencl as cl
from clmap.workloads import registry, runner
queue = cl.CommandQueue(context := cl.create_some_context(False))
run = runner.WorkloadRun(queue, registry.get(sys.argv[2]), sys.argv[3])
for _ in range(int(sys.argv[1])):
    run.execute()
"""

OPENCV = """
import sys, cv2, numpy as np
random = np.random.default_rng(0)
frames = [cv2.blur(frame, (9, 9)) for frame in random.integers(0, 256, (2, 480, 640, 3), np.uint8)]
for turn in range(int(sys.argv[1])):
    colour = cv2.UMat(frames[turn % 2])
    grey = cv2.cvtColor(colour, cv2.COLOR_BGR2GRAY)
"""
OPENCV_SHAPES = """
    smooth = cv2.GaussianBlur(cv2.equalizeHist(grey), (5, 5), 0)
    _, bright = cv2.threshold(smooth, 127, 255, cv2.THRESH_BINARY)
    cv2.Sobel(smooth, cv2.CV_32F, 1, 0).get()
    cv2.countNonZero(cv2.erode(bright, np.ones((3, 3), np.uint8)))
"""
OPENCV_WARP = """
    turned = cv2.warpAffine(grey, cv2.getRotationMatrix2D((320, 240), 7, 1), (640, 480))
    coarse = cv2.pyrUp(cv2.pyrDown(cv2.medianBlur(turned, 3)))
    cv2.absdiff(turned, coarse).get()
"""

TINYGRAD = """
import sys, numpy as np
from tinygrad import Tensor, TinyJit
random = np.random.default_rng(0)
def weights(*shape):
    return Tensor(random.standard_normal(shape, np.float32) / 8).realize()
{}
for _ in range(int(sys.argv[1])):
    network(Tensor(batch).realize()).numpy()
"""
TINYGRAD_DENSE = """
first, second, batch = weights(512, 256), weights(256, 16), np.ones((64, 512), np.float32)
def network(rows):
    return ((rows @ first).relu() @ second).softmax()
"""
TINYGRAD_CONVOLUTION = """
first, second, batch = weights(16, 3, 3, 3), weights(32, 16, 3, 3), np.ones((2, 3, 66, 66), np.float32)
@TinyJit
def network(images):
    return images.conv2d(first).relu().max_pool2d().conv2d(second).relu().mean((2, 3)).realize()
"""

FILTERS = {
    "blur": "unsharp_opencl,avgblur_opencl=3",
    "edges": "transpose_opencl=1,sobel_opencl,dilation_opencl",
}


def commands(driver):
    """By the recording's name. `driver` is a part of the OpenCL platform's name."""
    python = [sys.executable, "-W", "ignore", "-c"]
    for name, filters in FILTERS.items():
        yield (
            f"ffmpeg-{name}",
            [
                *(
                    "ffmpeg",
                    "-nostdin",
                    "-v",
                    "error",
                    "-init_hw_device",
                    f"opencl=o:,platform_name={driver}",
                ),
                *(
                    "-filter_hw_device",
                    "o",
                    "-f",
                    "lavfi",
                    "-i",
                    "testsrc=s=640x480",
                    "-frames:v",
                    str(ROUNDS),
                ),
                *("-vf", f"format=yuv420p,hwupload,{filters},hwdownload,format=yuv420p", "-f", "null", "-"),
            ],
        )
    yield "opencv-shapes", [*python, OPENCV + OPENCV_SHAPES, str(ROUNDS)]
    yield "opencv-warp", [*python, OPENCV + OPENCV_WARP, str(ROUNDS)]
    yield "tinygrad-dense", [*python, TINYGRAD.format(TINYGRAD_DENSE), str(ROUNDS)]
    yield "tinygrad-convolution", [*python, TINYGRAD.format(TINYGRAD_CONVOLUTION), str(ROUNDS)]
    for name in registry.names():
        yield name, [*python, WORKLOAD, str(ROUNDS), name, size_of(name)]


def size_of(workload):
    sizes = (x for x in ("large", "medium") if len(registry.get(workload).plan(x).launches) <= MAX_LAUNCHES)
    return next(sizes, "small")
