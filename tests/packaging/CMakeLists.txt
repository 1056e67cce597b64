# from_source.sh is too slow for ctest.
set(names minimums other_systems)
if(RDMX_INSTALL)
  list(APPEND names installed)
endif()
foreach(name IN LISTS names)
  add_test(NAME packaging/${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name}.sh)
  set_tests_properties(packaging/${name} PROPERTIES LABELS "packaging;slow" TIMEOUT 600
    ENVIRONMENT "BUILD=${PROJECT_BINARY_DIR};CXX=${CMAKE_CXX_COMPILER}")
endforeach()
