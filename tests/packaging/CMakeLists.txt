# from_source.sh is too slow for ctest.
if(RDMX_INSTALL)
  add_test(NAME packaging/installed COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/installed.sh)
  set_tests_properties(packaging/installed PROPERTIES LABELS packaging TIMEOUT 600
    ENVIRONMENT "BUILD=${PROJECT_BINARY_DIR};CXX=${CMAKE_CXX_COMPILER}")
endif()
