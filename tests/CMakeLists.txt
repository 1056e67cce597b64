find_package(GTest REQUIRED)

# rdmx_add_test_program(NAME FOLDER LIBRARY [AS_USERS_BUILD]): a GoogleTest program from every source under FOLDER.
# The inline data path is compiled into it. AS_USERS_BUILD gives that the build's own optimization and sanitizers.
function(rdmx_add_test_program name folder library)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${name} ${sources})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  if(NOT AS_USERS_BUILD IN_LIST ARGN)
    target_compile_options(${name} PRIVATE ${rdmx_quick_options})
  endif()
  target_link_libraries(${name} PRIVATE ${library} GTest::gmock_main)
  if(library STREQUAL "rdmx::static")
    target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  endif()
endfunction()

# GoogleTest succeeds when its filter matches nothing.
set(rdmx_no_tests_ran "PASSED  . 0 tests")
include(guest/guest.cmake)

# rdmx_add_embedded_suite(NAME PROGRAM ARGUMENT...): embedded/NAME, and embedded/NAME/as-user for an ordinary user.
function(rdmx_add_embedded_suite name program)
  add_test(NAME embedded/${name} COMMAND ${program} ${ARGN})
  set(tests embedded/${name})
  if(NOT CMAKE_CXX_FLAGS MATCHES -fsanitize)
    add_test(NAME embedded/${name}/as-user
      COMMAND ${PROJECT_SOURCE_DIR}/tests/support/as-user $<TARGET_FILE:${program}> ${ARGN})
    set_tests_properties(embedded/${name}/as-user PROPERTIES LABELS slow)
    list(APPEND tests embedded/${name}/as-user)
  endif()
  foreach(test IN LISTS tests)
    string(MAKE_C_IDENTIFIER ${test} fabric)
    string(REPLACE embedded_ "" fabric ${fabric})
    set_property(TEST ${test} APPEND PROPERTY LABELS embedded)
    set_tests_properties(${test} PROPERTIES TIMEOUT 900 FAIL_REGULAR_EXPRESSION "${rdmx_no_tests_ran}"
      ENVIRONMENT "RDMX_BACKEND=embedded;RDMX_VERBS=native;RDMX_FABRIC=${fabric}")
  endforeach()
endfunction()

# rdmx_add_adapter_suites(NAME PROGRAM ARGUMENT...): adapter/TRANSPORT/NAME. The provider that every adapter uses drives
# the embedded device, which has all the habits. The sanitizers leave out RoCE, whose other paths they run already.
function(rdmx_add_adapter_suites name program)
  add_dependencies(${program} rdmx_ibverbs)
  set(transports infiniband iwarp)
  if(NOT CMAKE_CXX_FLAGS MATCHES -fsanitize)
    list(APPEND transports roce)
  endif()
  foreach(transport IN LISTS transports)
    add_test(NAME adapter/${transport}/${name} COMMAND ${program} ${ARGN})
    set_tests_properties(adapter/${transport}/${name} PROPERTIES
      LABELS embedded TIMEOUT 900 FAIL_REGULAR_EXPRESSION "${rdmx_no_tests_ran}" ENVIRONMENT
      "RDMX_BACKEND=embedded;RDMX_VERBS=libibverbs;RDMX_TRANSPORT=${transport};RDMX_FAULTS=habit all;RDMX_LOG=off;RDMX_FABRIC=adapter-${name}-${transport}")
  endforeach()
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
if(CMAKE_CXX_FLAGS MATCHES -fsanitize)
  # These run only in a guest, or none of the library's code that the others do not.
  list(FILTER suites EXCLUDE REGEX "/(differential|discovery|guest|kernel|manual|packaging|tools|wire)/CMakeLists.txt$")
endif()
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
