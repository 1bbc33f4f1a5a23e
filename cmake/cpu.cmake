# The CPU back end, in which LLVM compiles and links kernels.

# Worker threads, loaded kernels and exit handlers outlive any `dlclose`.
target_link_options(fusewright PRIVATE LINKER:-z,nodelete)

if(FUSEWRIGHT_LLVM)
  find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
  llvm_map_components_to_libnames(llvm_libraries asmparser ipo linker nativecodegen orcjit scalaropts)
  file(GLOB llvm_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/runtime/cpu/llvm/*.cpp)
  # LLVM's inline functions are instantiated in these files, and must stay as hidden as its archives.
  set_source_files_properties(${llvm_sources} PROPERTIES
    COMPILE_OPTIONS "-fvisibility=hidden;-fvisibility-inlines-hidden;-isystem;${LLVM_INCLUDE_DIR}")
  target_sources(fusewright PRIVATE ${llvm_sources})
  target_link_libraries(fusewright PRIVATE ${llvm_libraries})
  target_link_options(fusewright PRIVATE LINKER:--wrap=__cxa_atexit) # See exit.cpp.
else()
  set_source_files_properties(${PROJECT_SOURCE_DIR}/runtime/cpu/absent_backend.cpp PROPERTIES
    COMPILE_DEFINITIONS FUSEWRIGHT_WITHOUT_LLVM)
endif()
