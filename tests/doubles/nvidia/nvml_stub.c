/* Behaves as the CUDA toolkit's link stub does, for machines that lack the real one. */
#include <nvml.h>
#include <stdio.h>

static const char banner[] = "\n!!!!!!!!\nThis is not the driver's library.\n!!!!!!!!\n";

const char *nvmlErrorString(nvmlReturn_t code)
{
    return banner;
}

nvmlReturn_t nvmlInit_v2(void)
{
    puts(banner);
    return NVML_ERROR_DRIVER_NOT_LOADED;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count)
{
    puts(banner);
    return NVML_ERROR_UNINITIALIZED;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device)
{
    return nvmlDeviceGetCount_v2(NULL);
}
