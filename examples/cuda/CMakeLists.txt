# The library needs no CUDA toolkit, but this example does.
find_package(CUDAToolkit QUIET)
if(NOT TARGET CUDA::cublas OR NOT TARGET CUDA::cudart)
  add_skipped_test(gpu.example.with_cublas "CUDA toolkit")
  return()
endif()

add_executable(example_with_cublas with_cublas.cpp)
target_link_libraries(example_with_cublas PRIVATE fusewright::fusewright CUDA::cublas CUDA::cudart)
set_target_properties(example_with_cublas PROPERTIES OUTPUT_NAME with_cublas
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
add_test(NAME gpu.example.with_cublas COMMAND example_with_cublas)
set_tests_properties(gpu.example.with_cublas PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT FUSEWRIGHT_CACHE_DIR=off)
