find_package(GTest REQUIRED)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.cpp support/*.cpp)
if(test_sources)
add_executable(fusewright_tests ${test_sources})
target_include_directories(fusewright_tests PRIVATE . ${PROJECT_SOURCE_DIR}/src)
# The work is done in the library, so optimising the tests would only slow the build.
target_compile_options(fusewright_tests PRIVATE -O0)
target_link_libraries(fusewright_tests PRIVATE fusewright GTest::gmock_main)
endif()
