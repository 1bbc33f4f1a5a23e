# Writes examples.cpp, with a function for each of PAGES.
include(${CMAKE_CURRENT_LIST_DIR}/pages.cmake)

foreach(page IN LISTS PAGES)
  read_page(${page})
  # A header is read before the function, so that including it again inside does nothing.
  string(REGEX MATCHALL "#include [^\n]*\n" includes "${statements}")
  string(JOIN "" includes ${includes})
  string(APPEND FUNCTIONS "${includes}${definitions}static void run_${name}() {\n${statements}}\n")
  string(APPEND CALLS "  if (page == \"${name}\") run_${name}();\n")
endforeach()
file(READ ${CMAKE_CURRENT_LIST_DIR}/examples.cpp.in template)
string(CONFIGURE "${template}" source @ONLY)
file(WRITE examples.cpp "${source}")
