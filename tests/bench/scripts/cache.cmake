# Runs PROGRAM several times on one new cache FOLDER.

function(expect_output arguments expected)
  separate_arguments(arguments UNIX_COMMAND "${arguments}")
  execute_process(COMMAND ${PROGRAM} ${arguments} OUTPUT_VARIABLE out COMMAND_ERROR_IS_FATAL ANY)
  if(NOT out MATCHES "${expected}")
    message(FATAL_ERROR "expected '${expected}' from ${arguments}, got:\n${out}")
  endif()
endfunction()

file(REMOVE_RECURSE ${FOLDER})
set(ENV{FUSEWRIGHT_CACHE_DIR} ${FOLDER})
set(bench "bench --quick -k micro/scale -s 32 -n 1")
expect_output("${bench}" "Kernels: [1-9] compiled, 0 read")
expect_output("${bench}" "Kernels: 0 compiled, [1-9] read")
expect_output("info" "Cache: [^\n]*, [1-9] kernels, ")
expect_output("${bench} --format json" "\"fused\"[^\n]*\"compilations\": 1,")
file(REMOVE_RECURSE ${FOLDER})
