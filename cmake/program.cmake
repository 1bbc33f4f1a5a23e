find_package(CLI11 2.1 REQUIRED)

# The cases are a library of their own, so that the tests can plan them.
file(GLOB suite_sources CONFIGURE_DEPENDS bench/suites/*.cpp)
add_library(fusewright_cases STATIC bench/cli/cases.cpp ${suite_sources})
target_include_directories(fusewright_cases PUBLIC .)
target_link_libraries(fusewright_cases PUBLIC fusewright)

add_executable(fusewright_program bench/cli/main.cpp bench/cli/bench.cpp bench/cli/devices.cpp
               bench/cli/inspect.cpp bench/cli/reshape.cpp)
set_target_properties(fusewright_program PROPERTIES OUTPUT_NAME fusewright)
target_compile_definitions(fusewright_program PRIVATE FUSEWRIGHT_VERSION="${PROJECT_VERSION}")
target_link_libraries(fusewright_program PRIVATE fusewright_cases CLI11::CLI11)

# Nothing in these is timed, and optimising them would take longer than they ever run.
set_source_files_properties(bench/cli/main.cpp ${suite_sources} PROPERTIES COMPILE_OPTIONS -O0)
