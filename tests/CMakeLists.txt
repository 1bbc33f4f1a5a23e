find_package(GTest REQUIRED)
add_subdirectory(emulator)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.cpp support/*.cpp)
add_executable(fusewright_tests ${test_sources})
target_include_directories(fusewright_tests PRIVATE . ${PROJECT_SOURCE_DIR})
# The work is done in the library, so optimising the tests would only slow the build.
target_compile_options(fusewright_tests PRIVATE -O0)
target_link_libraries(fusewright_tests PRIVATE fusewright GTest::gmock_main ${CMAKE_DL_LIBS})
add_dependencies(fusewright_tests cuda_emulator)
target_compile_definitions(fusewright_tests PRIVATE GOLDEN_DIRECTORY="${CMAKE_CURRENT_SOURCE_DIR}/compiler/golden")

find_path(CUDA_HEADERS nvrtc.h HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda /opt/cuda PATH_SUFFIXES include)
if(CUDA_HEADERS)
  target_include_directories(fusewright_tests SYSTEM PRIVATE ${CUDA_HEADERS})
endif()

# The same objects with the sanitizers' runtimes, on the instrumented library.
function(add_address_copy target)
  add_executable(${target}_address EXCLUDE_FROM_ALL $<TARGET_OBJECTS:${target}>)
  set_target_properties(${target}_address PROPERTIES LINKER_LANGUAGE CXX SKIP_BUILD_RPATH ON)
  target_link_options(${target}_address PRIVATE -fsanitize=address,undefined LINKER:-rpath,${PROJECT_BINARY_DIR}/address)
  target_link_libraries(${target}_address PRIVATE $<TARGET_PROPERTY:${target},LINK_LIBRARIES>)
  add_dependencies(${target}_address ${target} fusewright_address)
endfunction()
add_address_copy(fusewright_tests)

# ThreadSanitizer must see the tests' own atomics, so these are compiled again.
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_executable(fusewright_tests_thread EXCLUDE_FROM_ALL runtime/threads_test.cpp ${support_sources})
target_include_directories(fusewright_tests_thread PRIVATE . ${PROJECT_SOURCE_DIR})
target_compile_options(fusewright_tests_thread PRIVATE -O0 -fsanitize=thread)
target_link_options(fusewright_tests_thread PRIVATE -fsanitize=thread)
target_link_libraries(fusewright_tests_thread PRIVATE fusewright_thread fmt::fmt GTest::gmock_main ${CMAKE_DL_LIBS})
add_dependencies(fusewright_tests_thread cuda_emulator)

# Stands for a test that cannot be built here, so that its absence shows.
function(add_skipped_test name missing)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "Skipped: there is no ${missing}")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped: ")
endfunction()

set(emulator_environment FUSEWRIGHT_LIBCUDA=$<TARGET_FILE:cuda_emulator>
    FUSEWRIGHT_LIBNVRTC=$<TARGET_FILE:cuda_emulator>)

# A test's name ends in its back end, so a filter chooses among them. Shards let ctest use every core.
function(add_run name)
  cmake_parse_arguments(PARSE_ARGV 1 run "" "FILTER;SANITIZER;SHARDS;SKIP_ON" ENVIRONMENT)
  set(command COMMAND fusewright_tests)
  if(run_SANITIZER)
    set(name ${run_SANITIZER}_${name})
    set(command CONFIGURATIONS sanitized COMMAND fusewright_tests_${run_SANITIZER})
  endif()
  foreach(number RANGE 1 ${run_SHARDS})
    math(EXPR shard "${number} - 1")
    add_test(NAME ${name}.${number} ${command} --gtest_filter=${run_FILTER})
    set_tests_properties(${name}.${number} PROPERTIES SKIP_REGULAR_EXPRESSION "${run_SKIP_ON}"
      ENVIRONMENT "GTEST_TOTAL_SHARDS=${run_SHARDS};GTEST_SHARD_INDEX=${shard};${run_ENVIRONMENT}")
  endforeach()
endfunction()

set(on_cuda *cuda_fused*:*cuda_eager*)
# These compile hundreds of kernels, which differ from the fused ones only in being smaller.
set(slow_in_eager Gradients.*_eager:Dropout.*_eager:LargeGraphs.*_eager)
add_run(emulator FILTER ${on_cuda}-${slow_in_eager} SHARDS 4 ENVIRONMENT ${emulator_environment})
# scripts/test_nvrtc.sh compiles the fuzzed kernels, with two versions of NVRTC.
add_run(host FILTER -${on_cuda}:GeneratedCuda.Fuzzed* SHARDS 2)
# These spend their time in code that no sanitizer sees. The fuzzer's plans cover the compiler in their place.
set(in_kernels *Schedules.*:FusedScans.*:*Tables.*:Accuracy.*:Dropout.*:LargeGraphs.*:GeneratedCuda.*)
add_run(host SANITIZER address FILTER -*_eager*:*cuda_fused*:${in_kernels}:Plans.AThousand* SHARDS 2)
add_run(emulator SANITIZER address FILTER *cuda_fused*-${in_kernels}:Gradients.* SHARDS 2
        ENVIRONMENT ${emulator_environment})
add_run(host SANITIZER thread FILTER -${on_cuda} SHARDS 1)
add_run(emulator SANITIZER thread FILTER ${on_cuda} SHARDS 1 ENVIRONMENT ${emulator_environment})
# It is a skip only if nothing passed and nothing failed.
add_run(gpu FILTER ${on_cuda} SHARDS 1 SKIP_ON "PASSED  . 0 tests.\n(. *SKIPPED[^\n]*\n)+$")
if(FUSEWRIGHT_LLVM)
  # `host` has run these at this machine's own width, and the schedules at every width.
  file(STRINGS /proc/cpuinfo has_avx512 REGEX avx512bw LIMIT_COUNT 1)
  if(has_avx512)
    set(other_width 32)
  else()
    set(other_width 64)
  endif()
  add_run(cpu_${other_width}_byte_vectors FILTER *cpu_fused*-CpuSchedules.*:Threads*:CachedKernels.* SHARDS 1
          ENVIRONMENT FUSEWRIGHT_VECTOR_BYTES=${other_width})
endif()

add_subdirectory(fuzz)
add_subdirectory(docs)

add_custom_target(address_tests DEPENDS fusewright_tests_address fusewright_fuzz_address)
add_custom_target(thread_tests DEPENDS fusewright_tests_thread)
add_custom_target(sanitized_tests DEPENDS address_tests thread_tests)

file(GLOB examples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/*.cpp)
foreach(example IN LISTS examples)
  cmake_path(GET example STEM name)
  add_executable(example_${name} ${example})
  target_link_libraries(example_${name} PRIVATE fusewright::fusewright)
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name}
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
  add_test(NAME example.${name} COMMAND example_${name})
  if(NOT FUSEWRIGHT_LLVM)
    set_tests_properties(example.${name} PROPERTIES DISABLED ON)
  endif()
endforeach()

if(FUSEWRIGHT_LLVM)
  add_test(NAME example.norm.with_a_warm_cache COMMAND sh -c [[export FUSEWRIGHT_CACHE_DIR=norm_cache; "$0" && "$0"]]
           $<TARGET_FILE:example_norm>)
endif()

file(GLOB scripts CONFIGURE_DEPENDS bench/*.cmake)
foreach(script IN LISTS scripts)
  include(${script})
endforeach()

foreach(mode install fetch)
  add_test(NAME package.${mode}
    COMMAND ${CMAKE_COMMAND} -DMODE=${mode} -DSOURCE_DIR=${PROJECT_SOURCE_DIR} -DBINARY_DIR=${PROJECT_BINARY_DIR}
            -DGENERATOR=${CMAKE_GENERATOR} -DCOMPILER=${CMAKE_CXX_COMPILER} -DFLAGS=${CMAKE_CXX_FLAGS}
            -DLLVM=${FUSEWRIGHT_LLVM} -DPROGRAM=${FUSEWRIGHT_PROGRAM}
            -P ${CMAKE_CURRENT_SOURCE_DIR}/package/check.cmake)
endforeach()

# The same user's program, built by other compilers.
find_program(NVCC nvcc HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES bin)
find_program(CLANG NAMES clang++-19 clang++)
function(add_user_test name compiler)
  if(NOT compiler)
    add_skipped_test(package.${name} ${name})
    return()
  endif()
  add_test(NAME package.${name} COMMAND sh -c [[user=$0 library=$1; shift; "$@" -o $user && LD_LIBRARY_PATH=$library ./$user]]
           user_of_${name} $<TARGET_FILE_DIR:fusewright> ${compiler} -std=c++20 -I${PROJECT_SOURCE_DIR}/include ${ARGN}
           ${CMAKE_CURRENT_SOURCE_DIR}/package/main.cpp -L$<TARGET_FILE_DIR:fusewright> -lfusewright -lfmt)
endfunction()
add_user_test(nvcc ${NVCC} -x cu)
add_user_test(clang ${CLANG} -Wall -Wextra -Werror)

add_subdirectory(${PROJECT_SOURCE_DIR}/examples/cuda cuda_example)
add_subdirectory(${PROJECT_SOURCE_DIR}/examples/decode decode_example)

add_custom_target(python_tests_need)
foreach(target fusewright_program example_decode)
  if(TARGET ${target})
    add_dependencies(python_tests_need ${target})
  endif()
endforeach()

# No test uses the user's disk cache.
get_directory_property(all_tests TESTS)
set_property(TEST ${all_tests} APPEND PROPERTY ENVIRONMENT FUSEWRIGHT_CACHE_DIR=off)
