# Device capture: OpenCL on the CPU for real, and NVIDIA's headers and libraries for the rest.
.PHONY: opencl clpeak
build-tests test-sanitized: opencl $(VENV)/has-devices
TEST_ENVIRONMENT += clpeak

opencl clpeak:
	@scripts/need $@
