/* Another tool's OpenCL layer, which says when it is loaded and, if told to, spoils some times. */
#include <CL/cl_layer.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static cl_icd_dispatch next, own;
static const char *flaw;

cl_int clGetLayerInfo(cl_layer_info param_name, size_t param_value_size, void *param_value,
                      size_t *param_value_size_ret)
{
    (void)param_value_size, (void)param_value_size_ret;
    if (param_name != CL_LAYER_API_VERSION || !param_value)
        return CL_INVALID_VALUE;
    *(cl_layer_api_version *)param_value = CL_LAYER_API_VERSION_100;
    return CL_SUCCESS;
}

/* Of each four commands, the last has the flaw. */
static cl_int get_time(cl_event event, cl_profiling_info what, size_t size, void *value,
                       size_t *size_out)
{
    static unsigned asked;
    cl_int status = next.clGetEventProfilingInfo(event, what, size, value, size_out);
    unsigned command = __atomic_fetch_add(&asked, 1, __ATOMIC_RELAXED) / 3;
    cl_ulong *ns = value;
    const cl_ulong hour = 3600000000000;
    if (strcmp(flaw, "leap") == 0 && command >= 4)
        *ns += hour;
    if (command % 4 != 3)
        return status;
    if (strcmp(flaw, "zero") == 0 ||
        (strcmp(flaw, "unqueued") == 0 && what == CL_PROFILING_COMMAND_QUEUED))
        *ns = 0;
    if (strcmp(flaw, "reversed") == 0 && what == CL_PROFILING_COMMAND_END)
        *ns -= hour / 3600;
    if (strcmp(flaw, "far") == 0 && what != CL_PROFILING_COMMAND_QUEUED)
        *ns += hour;
    return strcmp(flaw, "refused") == 0 ? CL_PROFILING_INFO_NOT_AVAILABLE : status;
}

cl_int clInitLayer(cl_uint num_entries, const cl_icd_dispatch *target_dispatch,
                   cl_uint *num_entries_ret, const cl_icd_dispatch **layer_dispatch_ret)
{
    next = *target_dispatch;
    if ((flaw = getenv("LAYER_FLAW")))
        own.clGetEventProfilingInfo = get_time;
    else
        puts("the other layer is here");
    *num_entries_ret = num_entries;
    *layer_dispatch_ret = &own;
    return CL_SUCCESS;
}
