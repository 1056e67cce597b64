# Tests of whole programs that need no guest. The built programs are on their PATH.
set(names bad_input embedded key_value tool)
if(NOT CMAKE_CXX_FLAGS MATCHES -fsanitize)
  list(APPEND names bench destroying_ids)
endif()
foreach(name IN LISTS names)
  add_test(NAME programs/${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name}.sh)
  set_tests_properties(programs/${name} PROPERTIES LABELS programs TIMEOUT 600
    ENVIRONMENT "BUILD=${PROJECT_BINARY_DIR}"
    ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${PROJECT_BINARY_DIR}/bin)
endforeach()
