find_package(GTest REQUIRED)
add_subdirectory(emulator)

set(FUSEWRIGHT_TEST_FILES *_test.cpp CACHE STRING "Patterns for the names of the test files to build")
file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS ${FUSEWRIGHT_TEST_FILES} support/*.cpp)
add_executable(fusewright_tests ${test_sources})
target_include_directories(fusewright_tests PRIVATE . ${PROJECT_SOURCE_DIR})
# The work is done in the library, so optimising the tests would only slow the build.
target_compile_options(fusewright_tests PRIVATE -O0)
target_link_libraries(fusewright_tests PRIVATE fusewright GTest::gmock_main ${CMAKE_DL_LIBS})
add_dependencies(fusewright_tests cuda_emulator)
set_source_files_properties(compiler/golden_test.cpp PROPERTIES
  COMPILE_DEFINITIONS GOLDEN_DIRECTORY="${CMAKE_CURRENT_SOURCE_DIR}/compiler/golden")

find_path(CUDA_HEADERS nvrtc.h HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda /opt/cuda PATH_SUFFIXES include)
if(CUDA_HEADERS)
  target_include_directories(fusewright_tests SYSTEM PRIVATE ${CUDA_HEADERS})
endif()

# The same objects with the sanitizers' runtimes. scripts/test_sanitized.sh gives it an instrumented library.
add_executable(fusewright_tests_address EXCLUDE_FROM_ALL $<TARGET_OBJECTS:fusewright_tests>)
set_target_properties(fusewright_tests_address PROPERTIES LINKER_LANGUAGE CXX SKIP_BUILD_RPATH ON)
target_link_options(fusewright_tests_address PRIVATE -fsanitize=address,undefined)
add_dependencies(fusewright_tests_address fusewright_tests)

set(emulator_environment FUSEWRIGHT_LIBCUDA=$<TARGET_FILE:cuda_emulator>
    FUSEWRIGHT_LIBNVRTC=$<TARGET_FILE:cuda_emulator>)

# A test's name ends in its back end, so a filter chooses among them. Shards let ctest use every core.
function(add_run name)
  cmake_parse_arguments(PARSE_ARGV 1 run ADDRESS "FILTER;SHARDS;SKIP_ON" ENVIRONMENT)
  set(command COMMAND fusewright_tests)
  if(run_ADDRESS)
    set(command CONFIGURATIONS address COMMAND fusewright_tests_address)
  endif()
  foreach(number RANGE 1 ${run_SHARDS})
    math(EXPR shard "${number} - 1")
    add_test(NAME ${name}.${number} ${command} --gtest_filter=${run_FILTER})
    set_tests_properties(${name}.${number} PROPERTIES SKIP_REGULAR_EXPRESSION "${run_SKIP_ON}"
      ENVIRONMENT "GTEST_TOTAL_SHARDS=${run_SHARDS};GTEST_SHARD_INDEX=${shard};${run_ENVIRONMENT}")
  endforeach()
endfunction()

set(on_cuda *cuda_fused*:*cuda_eager*)
add_run(emulator FILTER ${on_cuda} SHARDS 4 ENVIRONMENT ${emulator_environment})
add_run(host FILTER -${on_cuda} SHARDS 2)
add_run(address_emulator ADDRESS FILTER ${on_cuda} SHARDS 4 ENVIRONMENT ${emulator_environment})
add_run(address_host ADDRESS FILTER -${on_cuda} SHARDS 4)
# It is a skip only if nothing passed and nothing failed.
add_run(gpu FILTER ${on_cuda} SHARDS 1 SKIP_ON "PASSED  . 0 tests.\n(. *SKIPPED[^\n]*\n)+$")
if(FUSEWRIGHT_LLVM)
  # `host` has run these at this machine's own width.
  file(STRINGS /proc/cpuinfo has_avx512 REGEX avx512bw LIMIT_COUNT 1)
  if(has_avx512)
    set(other_width 32)
  else()
    set(other_width 64)
  endif()
  add_run(cpu_${other_width}_byte_vectors FILTER *cpu_fused* SHARDS 1
          ENVIRONMENT FUSEWRIGHT_VECTOR_BYTES=${other_width})
endif()

if(FUSEWRIGHT_TEST_FILES STREQUAL *_test.cpp)
  add_subdirectory(fuzz)
  add_subdirectory(docs)
endif()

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

get_target_property(test_libraries fusewright_tests LINK_LIBRARIES)
target_link_libraries(fusewright_tests_address PRIVATE ${test_libraries})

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
    add_test(NAME package.${name} COMMAND ${CMAKE_COMMAND} -E echo "Skipped: there is no ${name}")
    set_tests_properties(package.${name} PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped: ")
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

# No test uses the user's disk cache.
get_directory_property(all_tests TESTS)
set_property(TEST ${all_tests} APPEND PROPERTY ENVIRONMENT FUSEWRIGHT_CACHE_DIR=off)
