# The manual's C++ examples are taken from its pages, compiled and run. `pages.cmake` says how to write one.

file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
set(script ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR})
add_test(NAME docs.references COMMAND ${script} -P ${CMAKE_CURRENT_SOURCE_DIR}/references.cmake)

find_package(CUDAToolkit QUIET)
if(NOT TARGET CUDA::cudart)
  list(FILTER pages EXCLUDE REGEX "/cuda.md$")
  add_skipped_test(gpu.docs.cuda "CUDA toolkit")
endif()

# One file holds them all, since most of the time goes on the headers.
add_custom_command(OUTPUT examples.cpp DEPENDS ${pages} pages.cmake extract.cmake examples.cpp.in VERBATIM
                   COMMAND ${script} "-DPAGES=${pages}" -P ${CMAKE_CURRENT_SOURCE_DIR}/extract.cmake)
add_executable(docs_examples ${CMAKE_CURRENT_BINARY_DIR}/examples.cpp)
target_include_directories(docs_examples PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(docs_examples PRIVATE -O0 -Werror)
target_link_libraries(docs_examples PRIVATE fusewright::fusewright $<TARGET_NAME_IF_EXISTS:CUDA::cudart>)

function(add_page_test name)
  add_test(NAME ${name} COMMAND ${script} -DPROGRAM=$<TARGET_FILE:docs_examples> "-DPAGES=${ARGN}"
                                -P ${CMAKE_CURRENT_SOURCE_DIR}/run.cmake)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT FUSEWRIGHT_CACHE_DIR=off SKIP_REGULAR_EXPRESSION "Skipped: ")
endfunction()

if(TARGET CUDA::cudart)
  add_page_test(gpu.docs.cuda ${PROJECT_SOURCE_DIR}/docs/cuda.md)
  list(FILTER pages EXCLUDE REGEX "/cuda.md$")
endif()
add_page_test(docs.examples ${pages})
if(NOT FUSEWRIGHT_LLVM)
  set_tests_properties(docs.examples PROPERTIES DISABLED ON)
endif()
