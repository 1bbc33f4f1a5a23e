cmake_minimum_required(VERSION 3.22)
project(fusewright VERSION 0.1.0 LANGUAGES C CXX)

option(FUSEWRIGHT_LLVM "Build the CPU back end; without it, CPU tensors are only storage" ON)
option(FUSEWRIGHT_PROGRAM "Build the fusewright program" ${PROJECT_IS_TOP_LEVEL})
option(FUSEWRIGHT_TESTS "Build the tests and examples" ${PROJECT_IS_TOP_LEVEL})
option(FUSEWRIGHT_WERROR "Treat warnings as errors" OFF)
option(FUSEWRIGHT_UNITY "Compile each folder as one file, which makes a clean build quicker" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
add_compile_options(-Wall -Wextra -ffp-contract=off $<$<BOOL:${FUSEWRIGHT_WERROR}>:-Werror>)

find_package(fmt 8 REQUIRED)
find_package(Threads REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

# Shared, so that LLVM is linked once and stays hidden from programs that bring their own.
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS compiler/*.cpp ops/*.cpp runtime/*.cpp)
file(GLOB timing_sources CONFIGURE_DEPENDS bench/*.cpp)
list(FILTER library_sources EXCLUDE REGEX "/runtime/cpu/llvm/[^/]*$")
add_library(fusewright SHARED ${library_sources} ${timing_sources})
add_library(fusewright::fusewright ALIAS fusewright)
target_include_directories(fusewright
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>
  PRIVATE . ${XXHASH_INCLUDE_DIR})
# Before 1.0, each minor version may change the binary interface.
set_target_properties(fusewright PROPERTIES VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_compile_features(fusewright PUBLIC cxx_std_20)
target_compile_options(fusewright PRIVATE -fno-semantic-interposition)
target_link_options(fusewright PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic-functions LINKER:--gc-sections)
target_link_libraries(fusewright PUBLIC fmt::fmt PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

include(cmake/cpu.cmake)
if(FUSEWRIGHT_PROGRAM)
  include(cmake/program.cmake)
endif()
include(cmake/install.cmake)
if(FUSEWRIGHT_TESTS)
  enable_testing()
  include(cmake/sanitizers.cmake)
  add_subdirectory(tests)
endif()
if(FUSEWRIGHT_UNITY)
  include(cmake/unity.cmake)
endif()
