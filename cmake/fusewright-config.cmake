include(CMakeFindDependencyMacro)
find_dependency(fmt 8)
include(${CMAKE_CURRENT_LIST_DIR}/fusewright-targets.cmake)
