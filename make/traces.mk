# Traces and exports: Perfetto's UI in a browser for the tests, and a rival to time.

HTA_VENV ?= .venv-hta
export HOTLAP_HTA_PYTHON := $(abspath $(HTA_VENV))/bin/python

.PHONY: chromium
TEST_ENVIRONMENT += $(VENV)/has-traces chromium

chromium:
	@scripts/need chromium

# Holistic Trace Analysis brings many packages, so it has an environment of its own.
$(HTA_VENV)/has-hta: requirements/hta.txt
	@scripts/need python
	$(PYTHON) -m venv $(HTA_VENV)
	$(HTA_VENV)/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@

ifneq ($(filter traces,$(or $(ONLY),traces)),)
bench: $(HTA_VENV)/has-hta
endif
