/* Usage: opencl_cost timed|plain BATCH
 * For each line that it reads, prints what a launch costs in nanoseconds, with a wait after every
 * BATCH. `timed` has it time each kernel with an event, as a program does that has no profiler. */
#define CL_TARGET_OPENCL_VERSION 300

#include <CL/cl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define LAUNCHES 1000

static double now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static bool run_batch(cl_command_queue queue, cl_kernel kernel, long count, bool is_timed)
{
    static cl_event events[LAUNCHES];
    const size_t size = 1;
    cl_int status = CL_SUCCESS;
    for (long at = 0; at < count; at++)
        status |= clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &size, NULL, 0, NULL,
                                         is_timed ? &events[at] : NULL);
    status |= clFinish(queue);
    for (long at = 0; is_timed && at < count; at++) {
        cl_ulong ns;
        status |= clGetEventProfilingInfo(events[at], CL_PROFILING_COMMAND_START, 8, &ns, NULL);
        status |= clGetEventProfilingInfo(events[at], CL_PROFILING_COMMAND_END, 8, &ns, NULL);
        status |= clReleaseEvent(events[at]);
    }
    return status == CL_SUCCESS;
}

int main(int count, char **arguments)
{
    long batch = count == 3 ? strtol(arguments[2], NULL, 10) : 0;
    cl_platform_id platform;
    cl_device_id device;
    if (batch < 1 || LAUNCHES % batch || clGetPlatformIDs(1, &platform, NULL) != CL_SUCCESS ||
        clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL) != CL_SUCCESS)
        return 2;
    bool is_timed = strcmp(arguments[1], "timed") == 0;
    const cl_queue_properties properties[] = {CL_QUEUE_PROPERTIES,
                                              is_timed ? CL_QUEUE_PROFILING_ENABLE : 0, 0};
    const char *source = "kernel void nothing(void) {}";
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, properties, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    clBuildProgram(program, 1, &device, "", NULL, NULL);
    cl_kernel kernel = clCreateKernel(program, "nothing", NULL);

    while (getchar() != EOF) {
        double start_ns = now_ns();
        for (long done = 0; done < LAUNCHES; done += batch)
            if (!run_batch(queue, kernel, batch, is_timed))
                return 1;
        printf("%.1f\n", (now_ns() - start_ns) / LAUNCHES);
        fflush(stdout);
    }
    return 0;
}
