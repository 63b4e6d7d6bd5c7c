# promtool, which checks the metrics in the tests. It is taken out of Debian's package, since
# installing that would start a Prometheus server.

PROMTOOL_DIR := $(BUILD)/promtool
TEST_ENVIRONMENT += $(if $(shell command -v promtool),,$(PROMTOOL_DIR)/promtool)

$(PROMTOOL_DIR)/promtool:
	@command -v apt-get >/dev/null || { echo "Put Prometheus's promtool on PATH." >&2; exit 1; }
	@rm -rf $(@D) && mkdir -p $(@D)
	cd $(@D) && { apt-get download -qq prometheus || { \
		$$([ "$$(id -u)" = 0 ] || echo sudo) apt-get update -qq && apt-get download -qq prometheus; }; }
	cd $(@D) && dpkg-deb --fsys-tarfile prometheus_*.deb \
		| tar -x --touch --strip-components=3 ./usr/bin/promtool && rm prometheus_*.deb
