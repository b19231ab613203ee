// The C side of benchmarks/overhead.py: `launches DRIVER FORM` times one burst for each line of its input.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "driver.h"

enum { ITEMS = 64, SIZES = 256, BURST = 20000, WAITS = 1000 };

static const char *SOURCE = "kernel void advance(global float *out, global const float *in, float dt, int n) {"
                            "    int i = get_global_id(0);"
                            "    if (i < n) out[i] += dt * in[i];"
                            "}";
static const char *WAVES = "kernel void advance(global float *out, global const float *in, float dt, int n) {"
                           "    float t = get_global_id(0) * 1e-4f + in[0], sum = 0;"
                           "    for (int k = 1; k <= n / 8; k++) sum += pow(1.5f + sin(t * k), exp(-t));"
                           "    out[get_global_id(0)] = sum * dt;"
                           "}";

static double now_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

struct request {
    cl_command_queue queue;
    cl_kernel kernel;
    cl_int error;
};

static void *serve(void *data) {
    struct request *request = data;
    size_t items = ITEMS;
    request->error = clEnqueueNDRangeKernel(request->queue, request->kernel, 1, NULL, &items, &items, 0, NULL, NULL);
    request->error |= clFinish(request->queue);
    return NULL;
}

static cl_int in_new_thread(cl_command_queue queue, cl_kernel kernel) {
    struct request request = {queue, kernel, CL_OUT_OF_HOST_MEMORY};
    pthread_t thread;
    if (!pthread_create(&thread, NULL, serve, &request))
        pthread_join(thread, NULL);
    return request.error;
}

int main(int count, char **words) {
    cl_device_id device = count == 3 ? find_device(words[1]) : NULL;
    if (!device)
        return 2;
    const char *form = words[2];
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    int is_heavy = !strncmp(form, "waves", 5);
    cl_program program = clCreateProgramWithSource(context, 1, is_heavy ? &WAVES : &SOURCE, NULL, NULL);
    clBuildProgram(program, 1, &device, "", NULL, NULL);
    cl_kernel kernel = clCreateKernel(program, "advance", NULL);
    static float zeros[ITEMS * SIZES];
    cl_mem out = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof zeros, zeros, NULL);
    cl_mem in = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof zeros, zeros, NULL);
    float dt = 0.5F;
    int n = ITEMS, changes = !strcmp(form, "scalars"), wanders = !strcmp(form, "sizes"), waits = !strcmp(form, "wait");
    int has_threads = !strcmp(form, "threads");
    clSetKernelArg(kernel, 0, sizeof out, &out);
    clSetKernelArg(kernel, 1, sizeof in, &in);
    clSetKernelArg(kernel, 2, sizeof dt, &dt);
    clSetKernelArg(kernel, 3, sizeof n, &n);

    size_t whole = is_heavy ? ITEMS * SIZES : ITEMS, group = ITEMS;
    cl_int error = CL_SUCCESS;
    // `once=N` is a whole program, which waits for each of N launches. `waves=N` is the same with long ones.
    if (is_heavy || !strncmp(form, "once", 4)) {
        for (int left = strchr(form, '=') ? atoi(strchr(form, '=') + 1) : 1; left > 0 && !error; left--) {
            error = clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &whole, &group, 0, NULL, NULL);
            error |= clEnqueueReadBuffer(queue, out, CL_TRUE, 0, sizeof *zeros, zeros, 0, NULL, NULL);
        }
        puts("done");
        fflush(stdout);
    }
    for (char line[16]; !error && fgets(line, sizeof line, stdin); fflush(stdout)) {
        int launches = waits || has_threads ? WAITS : BURST;
        double started_s = now_s();
        for (int turn = 0; turn < launches; turn++) {
            if (changes) {
                dt += 1e-3F;
                n = ITEMS + turn % ITEMS;
                clSetKernelArg(kernel, 1, sizeof in, &in);
                clSetKernelArg(kernel, 2, sizeof dt, &dt);
                clSetKernelArg(kernel, 3, sizeof n, &n);
            }
            whole = wanders ? ITEMS * (size_t)(1 + turn * 97 % SIZES) : ITEMS;
            error |= has_threads ? in_new_thread(queue, kernel)
                                 : clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &whole, &group, 0, NULL, NULL);
            if (waits)
                error |= clFinish(queue);
        }
        double enqueued_s = now_s();
        error |= clFinish(queue);
        printf("%g %g\n", (enqueued_s - started_s) / launches, (now_s() - started_s) / launches);
    }
    return error != CL_SUCCESS;
}
