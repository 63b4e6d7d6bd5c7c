// A CUDA program that knows nothing of hotlap. Its NVTX ranges become zones, and each kernel and
// copy is charged to the one that launched it.
//
//     nvcc examples/devices/saxpy.cu -o saxpy
//     hotlap run ./saxpy
#include <cstdio>
#include <cstdlib>
#include <nvtx3/nvToolsExt.h>
#include <vector>

struct range {
    explicit range(const char *name) { nvtxRangePushA(name); }
    ~range() { nvtxRangePop(); }
};

__global__ void saxpy(int count, float a, const float *x, float *y)
{
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < count)
        y[at] += a * x[at];
}

static bool succeeds(cudaError_t status)
{
    if (status != cudaSuccess)
        std::fprintf(stderr, "saxpy: %s\n", cudaGetErrorString(status));
    return status == cudaSuccess;
}

int main()
{
    const int count = 1 << 22, threads = 256, steps = 100;
    const size_t bytes = count * sizeof(float);
    std::vector<float> host(count, 1.0f);
    float *x, *y;
    {
        range zone("set up");
        if (!succeeds(cudaMalloc(&x, bytes)) || !succeeds(cudaMalloc(&y, bytes)) ||
            !succeeds(cudaMemcpy(x, host.data(), bytes, cudaMemcpyHostToDevice)) ||
            !succeeds(cudaMemset(y, 0, bytes)))
            return EXIT_FAILURE;
    }
    for (int step = 0; step < steps; step++) {
        range zone("update");
        saxpy<<<count / threads, threads>>>(count, 0.5f, x, y);
    }
    range zone("read back");
    if (!succeeds(cudaGetLastError()) ||
        !succeeds(cudaMemcpy(host.data(), y, bytes, cudaMemcpyDeviceToHost)))
        return EXIT_FAILURE;
    std::printf("y[0] = %g\n", host[0]);
}
