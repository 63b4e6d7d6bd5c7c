# Device capture: OpenCL on the CPU for real, and NVIDIA's headers and libraries for the rest.
CUDA_RELEASES := $(foreach release,11 12 13,$(VENV)/cuda-$(release)/installed)

.PHONY: opencl clpeak
build-tests test-sanitized: opencl $(CUDA_RELEASES) $(VENV)/has-devices
TEST_ENVIRONMENT += clpeak

opencl clpeak:
	@scripts/need $@

# Each apart from the others, and from the one that PyTorch brings.
$(VENV)/cuda-%/installed: requirements/cuda-%.txt $(VENV)/pyvenv.cfg
	@rm -rf $(@D)
	@$(PIP) --no-deps --target $(@D) -r $<
	@touch $@
