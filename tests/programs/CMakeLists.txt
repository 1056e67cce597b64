# Tests of whole programs that need no guest. The built programs are on their PATH.
foreach(name bad_input bench embedded key_value tool)
  add_test(NAME programs/${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name}.sh)
  set_tests_properties(programs/${name} PROPERTIES LABELS programs TIMEOUT 600
    ENVIRONMENT "BUILD=${PROJECT_BINARY_DIR};CXX=${CMAKE_CXX_COMPILER};CXXFLAGS=${CMAKE_CXX_FLAGS}"
    ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${PROJECT_BINARY_DIR}/bin)
endforeach()
