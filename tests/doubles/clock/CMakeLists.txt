add_library(wrong_clock MODULE wrong_clock.c)
target_compile_options(wrong_clock PRIVATE -fvisibility=default)
