find_package(GTest REQUIRED)

# rdmx_add_test_program(NAME FOLDER LIBRARY): a GoogleTest program from every source under FOLDER.
function(rdmx_add_test_program name folder library)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${name} ${sources})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(${name} PRIVATE ${rdmx_quick_options})
  target_link_libraries(${name} PRIVATE ${library} GTest::gmock_main)
  if(library STREQUAL "rdmx::static")
    target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  endif()
endfunction()

# GoogleTest succeeds when its filter matches nothing.
set(rdmx_no_tests_ran "PASSED  . 0 tests")
include(guest/guest.cmake)

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
if(CMAKE_CXX_FLAGS MATCHES -fsanitize)
  # These run only in a guest, or none of the library's code that the others do not.
  list(FILTER suites EXCLUDE REGEX "/(differential|discovery|guest|kernel|manual|packaging|wire)/CMakeLists.txt$")
endif()
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
