find_package(CLI11 2.1 REQUIRED)

add_library(fuzzer STATIC agreement.cpp coverage.cpp listing.cpp memory.cpp operands.cpp operations.cpp recipe.cpp
            roles.cpp shrink.cpp timing.cpp tracer.cpp trial.cpp)
target_include_directories(fuzzer PUBLIC .. ${PROJECT_SOURCE_DIR})
target_compile_options(fuzzer PUBLIC -O0)
target_link_libraries(fuzzer PUBLIC fusewright)
target_link_libraries(fusewright_tests PRIVATE fuzzer)

add_executable(fusewright_fuzz main.cpp)
target_link_libraries(fusewright_fuzz PRIVATE fuzzer CLI11::CLI11)

function(add_fuzz_run name)
  add_test(NAME fuzz.${name} COMMAND fusewright_fuzz ${ARGN})
  set_tests_properties(fuzz.${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

add_fuzz_run(cpu --count 500)
add_fuzz_run(avx512 --device avx512 --count 2500 --all-schedules)
add_fuzz_run(sm_90 --device sm_90 --count 4000 --all-schedules)
add_fuzz_run(emulator --device cuda --seed 1000 --count 200)
set_property(TEST fuzz.emulator APPEND PROPERTY ENVIRONMENT ${emulator_environment})
add_fuzz_run(timed --timed --count 4 --elements 100000 --jobs 2)
add_fuzz_run(gpu --device cuda --count 300)

add_address_copy(fusewright_fuzz)
foreach(target avx512 sm_90)
  add_test(NAME address_fuzz.${target} CONFIGURATIONS sanitized
           COMMAND fusewright_fuzz_address --device ${target} --count 700)
endforeach()

set(includes $<TARGET_PROPERTY:fuzzer,INCLUDE_DIRECTORIES> $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>)
add_test(NAME fuzz.printed_graphs_compile COMMAND_EXPAND_LISTS
  COMMAND sh -c [["$0" --print --count 100 > printed.cpp && "$@" -std=c++20 -fsyntax-only printed.cpp]]
          $<TARGET_FILE:fusewright_fuzz> ${CMAKE_CXX_COMPILER} "-I$<JOIN:${includes},;-I>")
