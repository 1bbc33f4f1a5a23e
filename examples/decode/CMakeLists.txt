# It needs a BLAS and nlohmann's JSON library, and takes cuBLAS too where there is a CUDA toolkit.
# python/tests/test_decode_example.py holds its tokens against PyTorch's.
find_package(BLAS QUIET)
find_path(CBLAS_INCLUDE_DIR cblas.h PATH_SUFFIXES openblas)
find_package(nlohmann_json 3 QUIET)
if(NOT BLAS_FOUND OR NOT CBLAS_INCLUDE_DIR OR NOT nlohmann_json_FOUND)
  add_skipped_test(example.decode "BLAS or nlohmann JSON")
  return()
endif()

add_executable(example_decode main.cpp)
target_include_directories(example_decode SYSTEM PRIVATE ${CBLAS_INCLUDE_DIR})
target_compile_options(example_decode PRIVATE -O0) # Its time goes to the libraries.
target_link_libraries(example_decode PRIVATE fusewright::fusewright BLAS::BLAS nlohmann_json::nlohmann_json)
set_target_properties(example_decode PROPERTIES OUTPUT_NAME decode
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

find_package(CUDAToolkit QUIET)
if(TARGET CUDA::cublas AND TARGET CUDA::cudart)
  target_compile_definitions(example_decode PRIVATE DECODE_WITH_CUDA)
  target_link_libraries(example_decode PRIVATE CUDA::cublas CUDA::cudart)
endif()
