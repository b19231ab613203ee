// A small convolutional classifier on Arm Compute Library's OpenCL back end. Prints its scores for 4 images.
#include <arm_compute/core/Helpers.h>
#include <arm_compute/runtime/CL/CLScheduler.h>
#include <arm_compute/runtime/CL/CLTensor.h>
#include <arm_compute/runtime/CL/functions/CLConvolutionLayer.h>
#include <arm_compute/runtime/CL/functions/CLDepthwiseConvolutionLayer.h>
#include <arm_compute/runtime/CL/functions/CLFullyConnectedLayer.h>
#include <arm_compute/runtime/CL/functions/CLPoolingLayer.h>

#include <cstdio>
#include <deque>

using namespace arm_compute;

static std::deque<CLTensor> tensors;

static CLTensor *tensor(TensorShape shape) {
    CLTensor &made = tensors.emplace_back();
    made.allocator()->init(TensorInfo(shape, 1, DataType::F32, DataLayout::NHWC));
    return &made;
}

template <typename Visit> static void each_value(CLTensor &tensor, Visit visit) {
    Window all;
    all.use_tensor_dimensions(tensor.info()->tensor_shape());
    tensor.map();
    execute_window_loop(all, [&](const Coordinates &at) { visit(*(float *)tensor.ptr_to_element(at)); });
    tensor.unmap();
}

static void fill(CLTensor &tensor) {
    static unsigned state = 1;
    each_value(tensor, [](float &value) { value = ((state = state * 1664525 + 1013904223) >> 8) / 0x1p24f - 0.45f; });
}

int main() {
    CLScheduler::get().default_init();
    CLTensor *image = tensor({4, 16, 16}), *edges = tensor({8, 16, 16}), *smooth = tensor({8, 16, 16}),
             *small = tensor({8, 8, 8}), *scores = tensor({16});
    ActivationLayerInfo relu(ActivationLayerInfo::ActivationFunction::RELU);
    PadStrideInfo same(1, 1, 1, 1);
    CLConvolutionLayer convolve;
    CLDepthwiseConvolutionLayer blur;
    CLPoolingLayer pool;
    CLFullyConnectedLayer classify;
    convolve.configure(image, tensor({4, 3, 3, 8}), tensor({8}), edges, same, {}, {1, 1}, relu);
    blur.configure(edges, tensor({8, 3, 3}), tensor({8}), smooth, same, 1, relu);
    pool.configure(smooth, small, PoolingLayerInfo(PoolingType::MAX, 2, DataLayout::NHWC, PadStrideInfo(2, 2)));
    FullyConnectedLayerInfo as_stored;
    as_stored.weights_trained_layout = DataLayout::NHWC;
    classify.configure(small, tensor({8 * 8 * 8, 16}), tensor({16}), scores, as_stored);
    for (CLTensor &one : tensors) {
        one.allocator()->allocate();
        fill(one);
    }
    for (int turn = 0; turn < 4; turn++) {
        fill(*image);
        for (IFunction *layer : std::initializer_list<IFunction *>{&convolve, &blur, &pool, &classify})
            layer->run();
        each_value(*scores, [](float &value) { printf("%.9g\n", value); });
    }
    tensors.clear();
}
