# Steps and ranks are tested on real frameworks, under a real mpirun, and with a host's clock set wrong.
.PHONY: launchers
TEST_ENVIRONMENT += $(VENV)/has-frameworks launchers
$(VENV)/has-frameworks: | $(VENV)/has-torch

launchers:
	@scripts/need mpirun faketime
