# Copies of the library with sanitizers, in folders of their own. Only scripts/test_sanitized.sh builds them.

# The sources in FOLDERS are compiled again with OPTIONS. The other objects are the plain library's.
function(add_sanitized_library name)
  cmake_parse_arguments(PARSE_ARGV 1 "" "" "" "FOLDERS;OPTIONS")
  set(target fusewright_${name})
  add_library(${target} SHARED EXCLUDE_FROM_ALL)
  foreach(folder IN LISTS _FOLDERS)
    file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.cpp)
    target_sources(${target} PRIVATE ${sources})
    string(MAKE_C_IDENTIFIER ${folder} unit)
    list(APPEND replaced "fusewright.dir/${folder}/[^/]*$" "unity/fusewright/${unit}.cpp.o$")
  endforeach()
  list(JOIN replaced "|" replaced)
  # They come last, so that of a template's copies the linker takes an instrumented one.
  target_link_libraries(${target} PRIVATE "$<FILTER:$<TARGET_OBJECTS:fusewright>,EXCLUDE,${replaced}>")
  add_dependencies(${target} fusewright)
  foreach(property INCLUDE_DIRECTORIES INTERFACE_INCLUDE_DIRECTORIES COMPILE_OPTIONS LINK_OPTIONS LINK_LIBRARIES
                   VERSION SOVERSION)
    get_target_property(value fusewright ${property})
    set_property(TARGET ${target} APPEND PROPERTY ${property} ${value})
  endforeach()
  # Instrumented code compiles faster at -Og than at -O0, and its warnings are often false.
  target_compile_options(${target} PRIVATE -Og -UNDEBUG -w ${_OPTIONS})
  target_link_options(${target} PRIVATE ${_OPTIONS})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME fusewright EXPORT_COMPILE_COMMANDS OFF
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${name})
endfunction()

# The reference is left out, since the tests spend most of their time there. UBSan's checks of each pointer would
# double the build, and a null or wild one faults anyway. Checks that are calls compile faster than inline ones.
add_sanitized_library(address
  FOLDERS ops runtime runtime/cpu runtime/cuda bench
          compiler compiler/ir compiler/passes compiler/fusion compiler/cuda compiler/cpu
  OPTIONS -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
          -fno-sanitize=null,alignment,vptr,object-size,pointer-overflow
          --param=asan-instrumentation-with-call-threshold=0)
# The compiler shares nothing between threads.
add_sanitized_library(thread FOLDERS ops runtime runtime/cpu runtime/cuda OPTIONS -fsanitize=thread)
