# Programs that were written against release 0.1.0, and have to keep working as they are. When one fails, mend the
# library. SHA256SUMS holds them unchanged; a later release adds files of its own.
add_test(NAME released/unchanged COMMAND sha256sum --check --strict SHA256SUMS
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
# scripts/sanitize builds only the suites that it names.
if(CMAKE_CXX_FLAGS MATCHES -fsanitize)
  return()
endif()

# Built as an application would build it: optimized, with the public headers and the shared library only.
add_executable(rdmx-released-application application.cpp)
set_target_properties(rdmx-released-application PROPERTIES UNITY_BUILD OFF)
target_link_libraries(rdmx-released-application PRIVATE rdmx::rdmx)
# The file cannot be edited to quieten a newer compiler, and a deprecated call still has to work.
target_compile_options(rdmx-released-application PRIVATE -Wno-error)
add_test(NAME released/application COMMAND rdmx-released-application)
set_tests_properties(released/application PROPERTIES LABELS embedded TIMEOUT 300
  ENVIRONMENT "RDMX_BACKEND=embedded;RDMX_VERBS=native;RDMX_FABRIC=released")

if(RDMX_BUILD_PROGRAMS)
  add_test(NAME released/commands COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/commands.sh)
  set_tests_properties(released/commands PROPERTIES LABELS programs TIMEOUT 600
    ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${PROJECT_BINARY_DIR}/bin)
endif()
