// invalid DRIVER: makes calls that are wrong, each after a launch that clmap may have moved, and prints what
// the driver says. Under clmap the output must be the same. Calls that crash a driver itself are left out.
#include <stdint.h>

#include "program.h"

enum { ITEMS = 256, BYTES = 4 * ITEMS };

static const char SOURCE[] = "kernel void add(global int *y, int a) { y[get_global_id(0) % 256] += a; }\n"
                             "__attribute__((reqd_work_group_size(8, 1, 1)))\n"
                             "kernel void grouped(global int *y) { y[get_global_id(0)]++; }\n";

static cl_command_queue queue;
static cl_kernel add;
static cl_event last;
static size_t items = ITEMS;
static cl_int error, launches;

static void launch(void) {
    if (last)
        OK(clReleaseEvent(last));
    OK(clEnqueueNDRangeKernel(queue, add, 1, NULL, &items, NULL, 0, NULL, &last));
    launches++;
}

#define TRY(call) (launch(), printf("%s: %d\n", #call, call))
#define TRY_TO_MAKE(call) (launch(), error = 1, printf("%s: %d", #call, !call), printf(" %d\n", error))
#define RANGE(queue, kernel, ...) clEnqueueNDRangeKernel(queue, kernel, __VA_ARGS__, NULL)

static void ignore(cl_event event, cl_int status, void *data) { (void)event, (void)status, (void)data; }

int main(int count, char **words) {
    CHECK(count == 2);
    cl_device_id device = device_of(words[1]);
    cl_context context = MADE(clCreateContext, NULL, 1, &device, NULL, NULL);
    cl_context foreign = MADE(clCreateContext, NULL, 1, &device, NULL, NULL);
    queue = MADE(clCreateCommandQueue, context, device, 0);
    cl_command_queue foreign_queue = MADE(clCreateCommandQueue, foreign, device, 0);
    cl_event foreign_event = MADE(clCreateUserEvent, foreign), no_event = NULL;
    OK(clSetUserEventStatus(foreign_event, CL_COMPLETE));
    cl_program program = built(context, SOURCE);
    cl_program broken =
        MADE(clCreateProgramWithSource, context, 1, (const char *[]){"kernel void f() {}"}, NULL);
    static int32_t values[ITEMS];
    cl_mem buffer = MADE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, BYTES, values);
    cl_kernel unset = MADE(clCreateKernel, program, "add"),
              grouped = MADE(clCreateKernel, program, "grouped");
    add = MADE(clCreateKernel, program, "add");
    OK(clSetKernelArg(add, 0, sizeof buffer, &buffer));
    OK(clSetKernelArg(add, 1, sizeof(int), &(int){1}));
    OK(clSetKernelArg(grouped, 0, sizeof buffer, &buffer));
    size_t origin[3] = {0}, region[3] = {1, 1, 1}, huge = 1 << 20, size;
    cl_image_format format = {CL_RGBA, CL_UNSIGNED_INT8};
    cl_ulong answer;

    TRY(RANGE(NULL, add, 1, NULL, &items, NULL, 0, NULL));
    TRY(RANGE(foreign_queue, add, 1, NULL, &items, NULL, 0, NULL));
    TRY(RANGE(queue, unset, 1, NULL, &items, NULL, 0, NULL));
    TRY(RANGE(queue, add, 0, NULL, &items, NULL, 0, NULL));
    TRY(RANGE(queue, add, 4, NULL, ((size_t[]){1, 1, 1, 1}), NULL, 0, NULL));
    TRY(RANGE(queue, add, 1, NULL, &items, &(size_t){7}, 0, NULL));
    TRY(RANGE(queue, add, 1, NULL, &huge, &huge, 0, NULL));
    // PoCL 3.1 does not check these.
    if (strstr(words[1], "Intel")) {
        TRY(RANGE(queue, NULL, 1, NULL, &items, NULL, 0, NULL));
        TRY(RANGE(queue, add, 1, NULL, &items, NULL, 1, NULL));
        TRY(RANGE(queue, add, 1, NULL, &items, NULL, 0, &last));
        TRY(RANGE(queue, add, 1, NULL, &items, NULL, 1, &no_event));
        TRY(RANGE(queue, add, 1, NULL, &items, NULL, 1, &foreign_event));
        TRY_TO_MAKE(clCreateProgramWithSource(context, 1, NULL, NULL, &error));
        TRY(clCompileProgram(broken, 0, NULL, "", 1, NULL, NULL, NULL, NULL));
    }
    TRY(RANGE(queue, grouped, 1, NULL, &items, &(size_t){16}, 0, NULL));
    TRY(clEnqueueTask(queue, grouped, 0, NULL, NULL));

    TRY(clSetKernelArg(NULL, 0, sizeof buffer, &buffer));
    TRY(clSetKernelArg(add, 2, sizeof buffer, &buffer));
    TRY(clSetKernelArg(add, 0, 1, &buffer));
    TRY(clSetKernelArg(add, 1, sizeof(int), NULL));
    TRY(clSetKernelArg(add, 1, sizeof values, values));
    TRY_TO_MAKE(clCreateKernel(program, "missing", &error));
    TRY_TO_MAKE(clCreateKernel(program, NULL, &error));
    TRY_TO_MAKE(clCreateKernel(broken, "f", &error));
    TRY_TO_MAKE(clCreateKernel(NULL, "add", &error));
    TRY(clCreateKernelsInProgram(program, 1, &(cl_kernel){NULL}, NULL));

    TRY(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 4, BYTES, values, 0, NULL, NULL));
    TRY(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, BYTES, NULL, 0, NULL, NULL));
    TRY(clEnqueueReadBuffer(queue, NULL, CL_TRUE, 0, BYTES, values, 0, NULL, NULL));
    TRY(clEnqueueReadBuffer(NULL, buffer, CL_TRUE, 0, BYTES, values, 0, NULL, NULL));
    TRY(clEnqueueReadBuffer(foreign_queue, buffer, CL_TRUE, 0, BYTES, values, 0, NULL, NULL));
    TRY(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, BYTES, 4, values, 0, NULL, NULL));
    TRY(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, 4, values, 2, NULL, NULL));
    TRY(clEnqueueCopyBuffer(queue, buffer, buffer, 0, 4, 8, 0, NULL, NULL));
    TRY(clEnqueueFillBuffer(queue, buffer, values, 3, 0, BYTES, 0, NULL, NULL));
    TRY(clEnqueueFillBuffer(queue, buffer, values, 8, 4, 8, 0, NULL, NULL));
    TRY(clEnqueueFillBuffer(queue, buffer, values, 8, 0, 12, 0, NULL, NULL));
    TRY(clEnqueueFillBuffer(queue, buffer, values, 256, 0, BYTES, 0, NULL, NULL));
    TRY(clEnqueueFillBuffer(queue, buffer, NULL, 4, 0, BYTES, 0, NULL, NULL));
    TRY(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, 0, values, 0, NULL, NULL));
    TRY(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, 4, values, 1, &foreign_event, NULL));
    TRY(clEnqueueReadImage(queue, buffer, CL_TRUE, origin, region, 0, 0, values, 0, NULL, NULL));
    TRY(clEnqueueMigrateMemObjects(queue, 0, NULL, 0, 0, NULL, NULL));
    TRY(clEnqueueMigrateMemObjects(queue, 1, NULL, 0, 0, NULL, NULL));
    TRY(clEnqueueUnmapMemObject(queue, buffer, values, 0, NULL, NULL));
    TRY(clEnqueueMarkerWithWaitList(queue, 1, NULL, NULL));
    TRY_TO_MAKE(clEnqueueMapBuffer(queue, buffer, CL_TRUE, CL_MAP_READ, 4, BYTES, 0, NULL, NULL, &error));
    TRY_TO_MAKE(clEnqueueMapBuffer(queue, NULL, CL_TRUE, CL_MAP_READ, 0, BYTES, 0, NULL, NULL, &error));
    TRY(clFinish(NULL));
    TRY(clFlush(NULL));

    TRY_TO_MAKE(clCreateBuffer(context, 0, 0, NULL, &error));
    TRY_TO_MAKE(clCreateBuffer(NULL, 0, BYTES, NULL, &error));
    TRY_TO_MAKE(clCreateBuffer(context, CL_MEM_USE_HOST_PTR, BYTES, NULL, &error));
    TRY_TO_MAKE(clCreateSubBuffer(buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, NULL, &error));
    TRY_TO_MAKE(
        clCreateSubBuffer(buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, &((cl_buffer_region){0, huge}), &error));
    TRY_TO_MAKE(clCreateImage(context, 0, &format, NULL, NULL, &error));
    TRY_TO_MAKE(clCreateImage2D(context, 0, NULL, 4, 4, 0, NULL, &error));
    TRY_TO_MAKE(clCreateSampler(NULL, CL_FALSE, CL_ADDRESS_NONE, CL_FILTER_NEAREST, &error));
    TRY_TO_MAKE(clCreateCommandQueue(context, NULL, 0, &error));
    TRY_TO_MAKE(clCreateContext(NULL, 0, NULL, NULL, NULL, &error));
    TRY_TO_MAKE(clCreateUserEvent(NULL, &error));
    TRY(clGetMemObjectInfo(buffer, CL_MEM_MAP_COUNT, 1, &answer, NULL));

    TRY_TO_MAKE(clCreateProgramWithBinary(context, 1, &device, NULL, NULL, NULL, &error));
    TRY_TO_MAKE(clLinkProgram(context, 0, NULL, "", 1, NULL, NULL, NULL, &error));
    TRY(clBuildProgram(NULL, 0, NULL, "", NULL, NULL));
    TRY(clBuildProgram(program, 0, NULL, "-DAGAIN", NULL, NULL));
    TRY(clBuildProgram(broken, 1, NULL, "", NULL, NULL));
    TRY(clGetProgramInfo(program, CL_PROGRAM_BINARIES, 1, &answer, NULL));

    TRY(clWaitForEvents(0, NULL));
    TRY(clWaitForEvents(0, &last));
    TRY(clWaitForEvents(1, &no_event));
    TRY(clWaitForEvents(2, ((cl_event[]){last, foreign_event})));
    TRY(clSetUserEventStatus(last, CL_COMPLETE));
    TRY(clSetUserEventStatus(foreign_event, CL_COMPLETE));
    TRY(clSetEventCallback(last, CL_COMPLETE, NULL, NULL));
    TRY(clSetEventCallback(last, 77, ignore, NULL));
    TRY(clGetEventInfo(last, 0, sizeof answer, &answer, &size));
    TRY(clGetEventInfo(last, CL_EVENT_COMMAND_QUEUE, 1, &answer, NULL));
    TRY(clGetEventProfilingInfo(last, CL_PROFILING_COMMAND_END, sizeof answer, &answer, NULL));
    TRY(clRetainEvent(NULL));
    TRY(clReleaseMemObject(NULL));
    TRY(clReleaseCommandQueue(NULL));

    // None of that has touched the buffer, or the kernel's arguments.
    OK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, BYTES, values, 0, NULL, NULL));
    printf("%d launches have added %d and %d\n", launches, values[0], values[ITEMS - 1]);
}
