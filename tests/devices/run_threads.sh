#!/bin/sh
# Usage: run_threads.sh cuda|opencl BUILD
# Profiles a program that launches from several threads. It fails on a race or a wrong count.
set -eu
build=$2
devices=$build/tests/devices
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
cd "$scratch"

export TSAN_OPTIONS=halt_on_error=1 OCL_ICD_VENDORS=pocl.icd
export CUPTI_DOUBLE="$devices/cupti13/libcupti.so.13"
export HOTLAP_CUPTI_LIBRARY="$CUPTI_DOUBLE" LD_LIBRARY_PATH="$build/tests/doubles/nvidia/nvml"
case $1 in
cuda) launches=40000 && set -- "$devices/cuda_threads" ;;
opencl) launches=800 && set -- "$devices/opencl_scenarios" threads ;;
esac
"$build/bin/hotlap" run -q -o run --interval 1 --prometheus metrics "$@" >/dev/null
"$build/bin/hotlap" report run --format json | grep -q "\"kernel_count\": *$launches,"
