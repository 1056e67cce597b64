# Every C++ block of the manual is one of three things:
#   a quotation from examples/, which is built there;
#   a program, if it begins with #include, which is built and run on the embedded device;
#   or functions, which are compiled together with the rest of their page.
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
file(GLOB example_files ${PROJECT_SOURCE_DIR}/examples/*.cpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages} ${example_files})

set(examples "")
foreach(example IN LISTS example_files)
  file(READ ${example} text)
  string(APPEND examples "${text}")
endforeach()

# Built as an application would build it.
function(rdmx_add_manual_program name source)
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "@source@" @ONLY)
  add_executable(rdmx-manual-${name} ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  set_target_properties(rdmx-manual-${name} PROPERTIES UNITY_BUILD OFF)
  target_compile_options(rdmx-manual-${name} PRIVATE -O0)
  target_link_libraries(rdmx-manual-${name} PRIVATE rdmx::rdmx)
endfunction()

set(functions "")
foreach(page IN LISTS pages)
  cmake_path(GET page STEM topic)
  string(TOLOWER ${topic} topic)
  string(MAKE_C_IDENTIFIER page_${topic} space)
  file(READ ${page} text)
  string(REGEX MATCHALL "```cpp" unread "${text}")
  set(programs 0)
  while(text MATCHES "```cpp\n([^`]*)```(.*)")
    set(block "${CMAKE_MATCH_1}")
    set(text "${CMAKE_MATCH_2}")
    list(POP_BACK unread)
    string(FIND "${examples}" "${block}" quoted_at)
    if(quoted_at GREATER -1)
      continue()
    elseif(block MATCHES "^#include")
      math(EXPR programs "${programs} + 1")
      rdmx_add_manual_program(${topic}-${programs} "${block}")
      add_test(NAME manual/${topic}-${programs} COMMAND rdmx-manual-${topic}-${programs})
      set_tests_properties(manual/${topic}-${programs} PROPERTIES LABELS manual TIMEOUT 120
        ENVIRONMENT "RDMX_BACKEND=embedded;RDMX_VERBS=native;RDMX_FABRIC=manual")
    else()
      string(APPEND functions "namespace ${space} {\n${block}}\n\n")
    endif()
  endwhile()
  if(unread)
    message(FATAL_ERROR "${page} has a C++ block with a backquote in it")
  endif()
endforeach()

rdmx_add_manual_program(functions "#include <iostream>
#include <thread>

#include <asio/io_context.hpp>
#include <asio/read_until.hpp>

#include <rdmx/net/asio.hpp>
#include <rdmx/rdmx.hpp>

using namespace std::chrono_literals;

${functions}int main() {}
")

target_sources(rdmx-manual-functions PRIVATE views.cpp)

add_test(NAME manual/pages COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/pages.py)
set_tests_properties(manual/pages PROPERTIES LABELS manual TIMEOUT 120
  ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${PROJECT_BINARY_DIR}/bin)
