/* An OpenCL program with zones. The host only queues the work, so its own times say little, and the
 * report gives each zone the device time of what it launched. With PoCL it needs no GPU.
 *
 *     make && build/bin/hotlap run build/examples/blur */
#define CL_TARGET_OPENCL_VERSION 200

#include <CL/cl.h>
#include <hotlap.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    SIDE = 512,
    FRAME_COUNT = 40
};

static const char *source =
    "kernel void blur(global const float *in, global float *out) {\n"
    "    int x = get_global_id(0), y = get_global_id(1), last = get_global_size(0) - 1;\n"
    "    float sum = 0;\n"
    "    for (int dy = -2; dy <= 2; dy++)\n"
    "        for (int dx = -2; dx <= 2; dx++)\n"
    "            sum += in[clamp(y + dy, 0, last) * (last + 1) + clamp(x + dx, 0, last)];\n"
    "    out[y * (last + 1) + x] = sum / 25;\n"
    "}\n"
    "kernel void brighten(global const float *in, global float *out) {\n"
    "    int at = get_global_id(1) * get_global_size(0) + get_global_id(0);\n"
    "    out[at] = sqrt(in[at]);\n"
    "}\n";

static float picture[SIDE][SIDE];

static void check(cl_int status, const char *what)
{
    if (status != CL_SUCCESS) {
        fprintf(stderr, "blur: cannot %s (OpenCL error %d)\n", what, status);
        exit(EXIT_FAILURE);
    }
}

static void filter(cl_command_queue queue, cl_kernel kernel, cl_mem in, cl_mem out)
{
    const size_t size[] = {SIDE, SIDE};
    clSetKernelArg(kernel, 0, sizeof(cl_mem), (const void *)&in);
    clSetKernelArg(kernel, 1, sizeof(cl_mem), (const void *)&out);
    check(clEnqueueNDRangeKernel(queue, kernel, 2, NULL, size, NULL, 0, NULL, NULL), "launch");
}

int main(void)
{
    cl_platform_id platform;
    cl_device_id device;
    check(clGetPlatformIDs(1, &platform, NULL), "find a platform");
    check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_DEFAULT, 1, &device, NULL), "find a device");
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    check(clBuildProgram(program, 1, &device, "", NULL, NULL), "build the kernels");
    cl_kernel blur = clCreateKernel(program, "blur", NULL);
    cl_kernel brighten = clCreateKernel(program, "brighten", NULL);
    cl_mem front = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof picture, NULL, NULL);
    cl_mem back = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof picture, NULL, NULL);

    picture[SIDE / 2][SIDE / 2] = 1;
    for (int frame = 0; frame < FRAME_COUNT; frame++) {
        {
            HOTLAP_ZONE("upload");
            check(clEnqueueWriteBuffer(queue, front, 0, 0, sizeof picture, picture, 0, NULL, NULL),
                  "write");
        }
        {
            HOTLAP_ZONE("filters");
            filter(queue, blur, front, back);
            filter(queue, brighten, back, front);
        }
        {
            HOTLAP_ZONE("download");
            check(clEnqueueReadBuffer(queue, front, 1, 0, sizeof picture, picture, 0, NULL, NULL),
                  "read");
        }
        hotlap_step();
    }
    printf("the middle pixel is %.3f\n", picture[SIDE / 2][SIDE / 2]);
}
