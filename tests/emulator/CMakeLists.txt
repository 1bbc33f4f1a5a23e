# One library stands in for both the CUDA driver and NVRTC. It is test equipment, and is never installed.
find_program(EMULATOR_COMPILER g++ REQUIRED)

add_library(cuda_emulator MODULE driver.cpp machine.cpp nvrtc.cpp streams.cpp translate.cpp
            ${PROJECT_SOURCE_DIR}/runtime/digest.cpp)
target_include_directories(cuda_emulator PRIVATE .. ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}
                           ${XXHASH_INCLUDE_DIR})
# The sanitizers cannot follow its switches of stack; it checks the kernels' accesses itself.
target_compile_options(cuda_emulator PRIVATE -O0 -fno-sanitize=all)
set_source_files_properties(machine.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-semantic-interposition")
set_source_files_properties(nvrtc.cpp PROPERTIES COMPILE_DEFINITIONS
  "EMULATOR_COMPILER=\"${EMULATOR_COMPILER}\";EMULATOR_PRELUDE=\"${CMAKE_CURRENT_SOURCE_DIR}/prelude.cuh\";EMULATOR_CACHE=\"${CMAKE_CURRENT_BINARY_DIR}/kernels\"")
target_link_libraries(cuda_emulator PRIVATE fmt::fmt ${CMAKE_DL_LIBS})
