# Tracy, which a C zone is measured beside. conda-forge has its client.
TRACY := $(abspath $(BUILD))/tracy

$(TRACY)/tracy_zones.so: bench/tracy_zones.cpp
	@scripts/need c++ ip
	@command -v micromamba >/dev/null || { echo "Put micromamba on PATH, to install Tracy." >&2; exit 1; }
	@test -d $(TRACY)/include \
		|| micromamba create --yes --quiet --prefix $(TRACY) -c conda-forge tracy-profiler-client=0.13
	$(CXX) -O2 -shared -fPIC -DTRACY_ENABLE -I$(TRACY)/include/tracy $< -o $@ \
		-L$(TRACY)/lib -Wl,-rpath,$(TRACY)/lib -lTracyClient

ifneq ($(filter zones,$(or $(ONLY),zones)),)
bench: $(TRACY)/tracy_zones.so
endif
