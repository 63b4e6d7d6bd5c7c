# A toolchain file: Debian's cross compiler, with qemu-user to run what it builds.
# CMAKE_FIND_ROOT_PATH names a folder that has aarch64's zlib, laid out as Debian does it.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)

set(arm_libraries ${CMAKE_FIND_ROOT_PATH}/lib/aarch64-linux-gnu)
string(APPEND arm_libraries :${CMAKE_FIND_ROOT_PATH}/usr/lib/aarch64-linux-gnu)
# -R: qemu keeps a record of every page that was ever mapped, and a reader reserves gigabytes for each
# report. In a small address space it settles for less, and the pages are used again.
set(CMAKE_CROSSCOMPILING_EMULATOR
    qemu-aarch64 -R 256M -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH=${arm_libraries})
