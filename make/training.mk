# Steps and ranks are tested on real frameworks and under a real mpirun.
.PHONY: launchers
TEST_ENVIRONMENT += $(VENV)/has-frameworks launchers
$(VENV)/has-frameworks: | $(VENV)/has-torch

launchers:
	@scripts/need mpirun
