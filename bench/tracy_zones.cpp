/* Tracy's zone in its cheapest form, for zone_cost to load and compare with. */
#include <tracy/Tracy.hpp>

extern "C" void record_zones(int count)
{
    for (int at = 0; at < count; at++) {
        ZoneScopedN("zone");
    }
}
