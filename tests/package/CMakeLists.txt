# A user's project. It takes Fusewright from FUSEWRIGHT_SOURCE if that is set, and else from an installation.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

if(FUSEWRIGHT_SOURCE)
  include(FetchContent)
  FetchContent_Declare(fusewright SOURCE_DIR ${FUSEWRIGHT_SOURCE})
  FetchContent_MakeAvailable(fusewright)
else()
  find_package(fusewright 0.1 REQUIRED)
endif()

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE fusewright::fusewright)

# Compiles as the program does, but does not wait for the library to be built.
add_library(consumer_objects OBJECT EXCLUDE_FROM_ALL main.cpp)
target_link_libraries(consumer_objects PRIVATE fusewright::fusewright)
set_target_properties(consumer_objects PROPERTIES OPTIMIZE_DEPENDENCIES ON)
