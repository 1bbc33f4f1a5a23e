# Builds the project in this folder as a user would. MODE is `install` or `fetch`.
function(run)
  execute_process(COMMAND ${ARGV} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

set(work ${BINARY_DIR}/tests/package/${MODE})
file(REMOVE_RECURSE ${work})
set(configure ${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR} -B ${work}/build -G ${GENERATOR}
    -DCMAKE_CXX_COMPILER=${COMPILER} -DCMAKE_CXX_FLAGS=${FLAGS})

if(MODE STREQUAL install)
  run(${CMAKE_COMMAND} --install ${BINARY_DIR} --prefix ${work}/prefix)
  run(${configure} -DCMAKE_PREFIX_PATH=${work}/prefix)
  run(${CMAKE_COMMAND} --build ${work}/build)
  run(${work}/build/consumer)
  file(GLOB versioned ${work}/prefix/lib*/libfusewright.so.0.1 ${work}/prefix/lib*/*/libfusewright.so.0.1)
  if(NOT versioned)
    message(FATAL_ERROR "the installed library's name has no version")
  endif()
  if(PROGRAM)
    run(${work}/prefix/bin/fusewright info)
  endif()
else()
  # The library is not built a second time, which would take minutes.
  run(${configure} -DFUSEWRIGHT_SOURCE=${SOURCE_DIR} -DFUSEWRIGHT_LLVM=${LLVM})
  run(${CMAKE_COMMAND} --build ${work}/build --target consumer_objects)
endif()
file(REMOVE_RECURSE ${work})
