# Runs the examples of each of PAGES, and looks in what they print for the output that the page shows.
include(${CMAKE_CURRENT_LIST_DIR}/pages.cmake)

foreach(page IN LISTS PAGES)
  read_page(${page})
  execute_process(COMMAND ${PROGRAM} ${name} OUTPUT_VARIABLE printed ECHO_OUTPUT_VARIABLE
                  COMMAND_ERROR_IS_FATAL ANY)
  string(PREPEND printed "\n")
  while(NOT output STREQUAL "" AND NOT printed MATCHES "^\nSkipped: ")
    take_until("..." output piece)
    string(FIND "${printed}" "${piece}" position)
    if(position LESS 0)
      message(SEND_ERROR "${page} shows this, which its examples did not print:\n ${piece}")
      break()
    endif()
    # The line break that ends one piece may also start the next.
    string(REGEX REPLACE "\n$" "" piece "${piece}")
    take_until("${piece}" printed passed)
  endwhile()
endforeach()
