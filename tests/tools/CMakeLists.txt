# The library as users get it, with no instrumentation, under programs that have some.
add_test(NAME programs/users-tools COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/tools.sh)
set_tests_properties(programs/users-tools PROPERTIES LABELS "programs;slow" TIMEOUT 600
  ENVIRONMENT "BUILD=${PROJECT_BINARY_DIR};CXX=${CMAKE_CXX_COMPILER}")

# The script builds these itself. This has them compiled with the project's warnings, and linted.
foreach(program cxx_program verbs_program)
  add_library(rdmx_${program} OBJECT ${program}.cpp)
  target_compile_options(rdmx_${program} PRIVATE ${rdmx_quick_options})
  target_link_libraries(rdmx_${program} PRIVATE rdmx::rdmx)
endforeach()
