# Runs PROGRAM with ARGUMENTS, and expects its STATUS, and regular expressions for OUT and ERR.

separate_arguments(arguments UNIX_COMMAND "${ARGUMENTS}")
execute_process(COMMAND ${PROGRAM} ${arguments} RESULT_VARIABLE status OUTPUT_VARIABLE out ERROR_VARIABLE err)
if(NOT status STREQUAL STATUS OR NOT out MATCHES "${OUT}" OR NOT err MATCHES "${ERR}")
  message(FATAL_ERROR "expected status ${STATUS}, output '${OUT}' and errors '${ERR}'\n"
                      "got status ${status}\noutput:\n${out}\nerrors:\n${err}")
endif()
