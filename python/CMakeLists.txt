# The Python package, as `pip install` builds it.
cmake_minimum_required(VERSION 3.22)
project(fusewright_python LANGUAGES C CXX)

set(FUSEWRIGHT_BUILD_DIR "" CACHE PATH "A finished C++ build, whose library and program are packaged as they are")
if(FUSEWRIGHT_BUILD_DIR)
  find_package(fmt 8 REQUIRED)
  # The build's links lead to the library through the name by which programs ask for it.
  file(READ_SYMLINK ${FUSEWRIGHT_BUILD_DIR}/libfusewright.so soname)
  file(REAL_PATH ${FUSEWRIGHT_BUILD_DIR}/libfusewright.so library)
  add_library(fusewright SHARED IMPORTED)
  set_target_properties(fusewright PROPERTIES
    IMPORTED_LOCATION ${library}
    IMPORTED_SONAME ${soname}
    INTERFACE_INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/../include
    INTERFACE_LINK_LIBRARIES fmt::fmt)
  set(program ${FUSEWRIGHT_BUILD_DIR}/fusewright)
else()
  set(FUSEWRIGHT_PROGRAM ON CACHE BOOL "")
  set(FUSEWRIGHT_UNITY ON CACHE BOOL "")
  add_subdirectory(.. library EXCLUDE_FROM_ALL)
  add_custom_target(program ALL DEPENDS fusewright_program)
  set(program $<TARGET_FILE:fusewright_program>)
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
function(find_python_package variable name)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(*u.find_spec('${name}').submodule_search_locations)"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} ${folder} PARENT_SCOPE)
endfunction()
find_python_package(nanobind_ROOT nanobind)
find_python_package(tvm_ffi_folder tvm_ffi)
find_package(nanobind REQUIRED CONFIG)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_compile_options(_core PRIVATE -Wall -Wextra)
target_include_directories(_core SYSTEM PRIVATE ${tvm_ffi_folder}/include)
target_link_libraries(_core PRIVATE fusewright)
# An old-style RPATH also serves what the library itself loads.
target_link_options(_core PRIVATE LINKER:--disable-new-dtags)
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib UNITY_BUILD ON)

install(TARGETS _core DESTINATION fusewright)
install(PROGRAMS ${program} DESTINATION fusewright/bin)
# A wheel holds no links.
install(PROGRAMS $<TARGET_FILE:fusewright> DESTINATION fusewright/lib RENAME $<TARGET_SONAME_FILE_NAME:fusewright>)
# With it go the libraries that a machine without a compiler may lack.
install(CODE [[
  file(GET_RUNTIME_DEPENDENCIES LIBRARIES $<TARGET_FILE:fusewright> RESOLVED_DEPENDENCIES_VAR libraries
       PRE_INCLUDE_REGEXES "^lib(fmt|zstd)" PRE_EXCLUDE_REGEXES ".")
  foreach(library IN LISTS libraries)
    cmake_path(GET library FILENAME name)
    file(REAL_PATH ${library} file)
    file(INSTALL ${file} DESTINATION ${CMAKE_INSTALL_PREFIX}/fusewright/lib RENAME ${name} TYPE FILE)
  endforeach()
]])
