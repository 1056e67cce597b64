# An application outside rdmx's tree. It fetches RDMX_URL if that is set, and otherwise finds an installed rdmx.
cmake_minimum_required(VERSION 3.25)
project(application CXX)

if(RDMX_URL)
  include(FetchContent)
  FetchContent_Declare(rdmx GIT_REPOSITORY ${RDMX_URL} GIT_TAG main)
  FetchContent_MakeAvailable(rdmx)
else()
  find_package(rdmx 0.1 REQUIRED)
endif()

add_library(transfer OBJECT transfer.cpp)
target_link_libraries(transfer PRIVATE rdmx::rdmx)
foreach(library rdmx static)
  add_executable(with-${library} $<TARGET_OBJECTS:transfer>)
  target_link_libraries(with-${library} PRIVATE rdmx::${library})
endforeach()
