"""OpenCV's own kernels, through `UMat`, on integers and floats."""

import sys

import cv2
import numpy as np

assert cv2.ocl.useOpenCL(), "OpenCV has found no OpenCL device"

results = {}
for frame, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (4, 240, 320, 3), np.uint8)):
    grey = cv2.cvtColor(cv2.UMat(pixels), cv2.COLOR_BGR2GRAY)
    smooth = cv2.GaussianBlur(grey, (5, 5), 0)
    slopes = cv2.Sobel(smooth, cv2.CV_32F, 1, 0)
    _, bright = cv2.threshold(smooth, 127, 255, cv2.THRESH_BINARY)
    results[f"slopes{frame}"] = slopes.get()
    results[f"shapes{frame}"] = cv2.erode(bright, np.ones((3, 3), np.uint8)).get()
    results[f"count{frame}"] = cv2.countNonZero(bright)
np.savez(sys.argv[1], **results)
