# Traces and exports: Perfetto's UI in a browser for the tests, the fuzzer, and a rival to time.

HTA_VENV ?= .venv-hta
FUZZ_SECONDS ?= 10
FUZZ_FLAGS := -DCMAKE_C_COMPILER=clang -DHOTLAP_SANITIZE=fuzzer-no-link,address,undefined
export HOTLAP_HTA_PYTHON := $(abspath $(HTA_VENV))/bin/python

.PHONY: chromium fuzz
TEST_ENVIRONMENT += $(VENV)/has-traces chromium

chromium:
	@scripts/need chromium

# What it finds is kept in the corpus, and a failing input beside that.
fuzz:
	@scripts/need cmake zlib clang-fuzzer
	@cmake -S . -B $(BUILD)-fuzz --log-level=WARNING $(FUZZ_FLAGS) >/dev/null
	@cmake --build $(BUILD)-fuzz --parallel $(JOBS) --target fuzz_trace >/dev/null
	@mkdir -p $(BUILD)-fuzz/corpus
	$(BUILD)-fuzz/fuzz_trace -max_total_time=$(FUZZ_SECONDS) -timeout=10 -verbosity=0 \
		-print_final_stats=1 -artifact_prefix=$(BUILD)-fuzz/ $(BUILD)-fuzz/corpus tests/fuzz/seeds

# Holistic Trace Analysis brings many packages, so it has an environment of its own.
$(HTA_VENV)/has-hta: requirements/hta.txt
	@scripts/need python
	$(PYTHON) -m venv $(HTA_VENV)
	$(HTA_VENV)/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@

ifneq ($(filter traces,$(or $(ONLY),traces)),)
bench: $(HTA_VENV)/has-hta
endif
