# Timers and the benchmark loop.
sources_in(timing_sources timing)
target_sources(hotlap PRIVATE ${timing_sources})
target_link_libraries(hotlap PRIVATE m)
