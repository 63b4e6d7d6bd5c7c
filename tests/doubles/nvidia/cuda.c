/* The CUDA driver, against NVIDIA's own header. Allocations and kernels show in the NVML double.
 * CUDA's device N is NVML's "cuda_is" for N, by default N. */
#include <cuda.h>

#include "knobs.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SM_COUNT 132
#define THREADS_PER_SM 2048
#define L2_BYTES (50 << 20)

#define ENTER()                                                                                    \
    do {                                                                                           \
        int code = is_initialized ? enter_call(__func__, ALL_GPUS) : CUDA_ERROR_NOT_INITIALIZED;   \
        if (code)                                                                                  \
            return (CUresult)code;                                                                 \
    } while (0)

struct CUctx_st {
    int device;
};

static int is_initialized;
static struct CUctx_st contexts[16];
static __thread CUcontext current;
static __thread CUstreamCaptureMode capture_mode;

static int gpu_of(int device)
{
    return (int)knob("cuda_is", device, device);
}

CUresult cuInit(unsigned flags)
{
    int code = enter_call(__func__, ALL_GPUS);
    is_initialized = !code;
    return (CUresult)code;
}

CUresult cuDriverGetVersion(int *version)
{
    *version = 13020;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    ENTER();
    *count = (int)knob("count", ALL_GPUS, 1);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
    ENTER();
    char text[37];
    if (device >= knob("count", ALL_GPUS, 1))
        return CUDA_ERROR_INVALID_DEVICE;
    uuid_of(gpu_of(device), -1, (uint8_t *)uuid->bytes, text);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    const int values[CU_DEVICE_ATTRIBUTE_MAX] = {
        [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = SM_COUNT,
        [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = THREADS_PER_SM,
        [CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE] = L2_BYTES,
        [CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE] = (int)knob("memory_khz", device, 2619000),
        [CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH] = (int)knob("bus_bits", device, 5120),
    };
    *value = values[attribute];
    return *value ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult code, const char **name)
{
    *name = code == CUDA_ERROR_ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS" : NULL;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* ---- Contexts ---- */

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    ENTER();
    *context = &contexts[device];
    (*context)->device = device;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    current = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    ENTER();
    *context = current;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    *device = current->device;
    return CUDA_SUCCESS;
}

/* ---- Memory. An allocation's address is its size. ---- */

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes)
{
    *free_bytes = *total_bytes = (size_t)79 << 30;
    return CUDA_SUCCESS;
}

static CUresult account(double bytes)
{
    int gpu = gpu_of(current->device);
    knob_add("used", gpu, bytes * knob("memory_error", gpu, 1));
    knob_add("compute_bytes_0", gpu, bytes);
    knob_set("compute_pid_0", gpu, getpid());
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size)
{
    ENTER();
    *address = size;
    return account((double)size);
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
    return account(-(double)address);
}

CUresult cuMemsetD8_v2(CUdeviceptr address, unsigned char value, size_t size)
{
    return size <= address ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* ---- Work. "capturing" is the stream that is, where 3 stands for some other blocking one. ---- */

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    ENTER();
    *module = (CUmodule)image;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    *function = (CUfunction)strstr((const char *)module, name);
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

/* All streams share one queue. With "is_saturated" the device's clock moves only by its work, as if
 * the host always kept ahead, which makes the times of events exact. */
static void enqueue(double seconds)
{
    int gpu = gpu_of(current->device);
    double start = knob("busy_until", gpu, 0), now = seconds_now();
    knob_set("busy_until", gpu, (start > now ? start : now) + seconds);
    knob_add("worked_sec", gpu, seconds);
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t size, CUstream stream)
{
    ENTER();
    knob_set("filled_bytes", ALL_GPUS, (double)size);
    knob_set("filled_stream", ALL_GPUS, (double)(uintptr_t)stream);
    enqueue(knob("fill_sec", ALL_GPUS, 0));
    return cuMemsetD8_v2(address, value, size);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **arguments, void **extra)
{
    ENTER();
    int gpu = gpu_of(current->device);
    knob_set("kernel_occupancy", gpu, 100.0 * grid_x * block_x / (SM_COUNT * THREADS_PER_SM));
    enqueue((double)*(uint64_t *)arguments[0] / 1e9);
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    ENTER();
    uintptr_t capturing = (uintptr_t)knob("capturing", ALL_GPUS, 0);
    if (capturing == 3 && stream == CU_STREAM_LEGACY)
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    *status = capturing && capturing == (uintptr_t)stream ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                                          : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    CUstreamCaptureMode before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    knob_set("capture_mode", ALL_GPUS, capture_mode);
    return CUDA_SUCCESS;
}

static CUresult wait_for_work(int spoils_capture)
{
    if (spoils_capture) {
        knob_add("spoilt_captures", ALL_GPUS, 1);
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }
    sleep_for(knob("busy_until", gpu_of(current->device), 0) - seconds_now());
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
    ENTER();
    return wait_for_work(knob("capturing", ALL_GPUS, 0) != 0);
}

CUresult cuStreamSynchronize(CUstream stream)
{
    ENTER();
    CUstreamCaptureStatus status;
    return wait_for_work(
        cuStreamIsCapturing(stream, &status) || status ||
        (knob("capturing", ALL_GPUS, 0) != 0 && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED));
}

CUresult cuStreamQuery(CUstream stream)
{
    ENTER();
    return seconds_now() < knob("busy_until", gpu_of(current->device), 0) ? CUDA_ERROR_NOT_READY
                                                                          : CUDA_SUCCESS;
}

/* ---- Events. "live_events" counts them. ---- */

struct CUevent_st {
    CUcontext context;
    double done_at, stamp; /* by the host's clock, and by the device's */
};

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    ENTER();
    if (flags & CU_EVENT_DISABLE_TIMING || !(*event = calloc(1, sizeof **event)))
        return CUDA_ERROR_INVALID_VALUE;
    (*event)->context = current;
    knob_add("live_events", ALL_GPUS, 1);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event)
{
    knob_add("live_events", ALL_GPUS, -1);
    free(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    ENTER();
    if (event->context != current)
        return CUDA_ERROR_INVALID_HANDLE;
    if (stream && knob("capturing", ALL_GPUS, 0) == (double)(uintptr_t)stream)
        return wait_for_work(1);
    int gpu = gpu_of(current->device);
    double busy_until = knob("busy_until", gpu, 0), now = seconds_now();
    event->done_at = busy_until > now ? busy_until : now;
    event->stamp = knob("is_saturated", gpu, 0) != 0 ? knob("worked_sec", gpu, 0) : event->done_at;
    knob_set("event_stream", ALL_GPUS, (double)(uintptr_t)stream);
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event)
{
    ENTER();
    while (seconds_now() < event->done_at)
        sleep_for(event->done_at - seconds_now());
    return CUDA_SUCCESS;
}

/* Drivers before CUDA 12.8 have only this name. */
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *ms, CUevent start, CUevent end)
{
    ENTER();
    if (start->done_at == 0 || end->done_at == 0)
        return CUDA_ERROR_INVALID_HANDLE;
    if (seconds_now() < start->done_at || seconds_now() < end->done_at)
        return CUDA_ERROR_NOT_READY;
    *ms = (float)((end->stamp - start->stamp) * 1e3);
    return CUDA_SUCCESS;
}

#ifndef OLD_DRIVER
CUresult cuEventElapsedTime_v2(float *ms, CUevent start, CUevent end)
{
    ENTER();
    return cuEventElapsedTime(ms, start, end);
}
#endif
