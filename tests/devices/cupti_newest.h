/* The newest record of each kind in whichever of NVIDIA's headers are in use. */
#ifndef HL_TESTS_CUPTI_NEWEST_H
#define HL_TESTS_CUPTI_NEWEST_H

#include <cupti_activity.h>
#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>
#include <cupti_version.h>

/* The build finds these in the header, so that a new release needs no change here. */
typedef NEWEST_KERNEL kernel_record;
typedef NEWEST_MEMCPY copy_record;
typedef NEWEST_MEMCPYPTOP peer_copy_record;
typedef NEWEST_MEMSET fill_record;
typedef NEWEST_MEMORY memory_record;

typedef CUpti_Activity any_record;
typedef CUpti_ActivityAPI call_record;
typedef CUpti_ActivityExternalCorrelation external_record;

#endif
