find_package(Threads REQUIRED)
find_path(RDMX_LIBNL_INCLUDE_DIR netlink/netlink.h PATH_SUFFIXES libnl3)
find_library(RDMX_LIBNL_LIBRARY nl-3)
if(NOT RDMX_LIBNL_INCLUDE_DIR OR NOT RDMX_LIBNL_LIBRARY)
  message(FATAL_ERROR "rdmx needs libnl-3 with its headers: install libnl-3-dev, or libnl3-devel")
endif()

# The layers, lowest first. Each includes only from those before it.
set(rdmx_layers base abi discovery verbs embedded providers cm mad net testing)

# Compiled once, for both the shared and the static library.
set(rdmx_objects)
foreach(layer IN LISTS rdmx_layers)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer}/*.cpp)
  if(sources)
    add_library(rdmx_${layer} OBJECT ${sources})
    target_include_directories(rdmx_${layer} PRIVATE ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
    target_include_directories(rdmx_${layer} SYSTEM PRIVATE ${RDMX_LIBNL_INCLUDE_DIR})
    target_compile_options(rdmx_${layer} PRIVATE -fno-plt -fno-semantic-interposition)
    # When sources are joined, a layer is one unit, so that what is inlined does not depend on its files' names.
    set_target_properties(rdmx_${layer} PROPERTIES UNITY_BUILD_BATCH_SIZE 0
      POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
    list(APPEND rdmx_objects $<TARGET_OBJECTS:rdmx_${layer}>)
  endif()
endforeach()

target_compile_definitions(rdmx_providers PRIVATE RDMX_VERSION="${PROJECT_VERSION}")

add_library(rdmx SHARED ${rdmx_objects})
add_library(rdmx_static STATIC ${rdmx_objects})
add_library(rdmx::rdmx ALIAS rdmx)
add_library(rdmx::static ALIAS rdmx_static)
foreach(library rdmx rdmx_static)
  target_include_directories(${library} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_compile_features(${library} PUBLIC cxx_std_20)
  target_link_libraries(${library} PRIVATE
    $<BUILD_INTERFACE:${RDMX_LIBNL_LIBRARY}> $<INSTALL_INTERFACE:nl-3> Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
set_target_properties(rdmx PROPERTIES VERSION 1.${PROJECT_VERSION} SOVERSION 1
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(rdmx PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(rdmx_static PROPERTIES OUTPUT_NAME rdmx EXPORT_NAME static)
# Calls between layers are direct.
target_link_options(rdmx PRIVATE LINKER:-Bsymbolic-functions)
# Worker threads are never joined, so their code must not be unloaded.
target_link_options(rdmx PRIVATE LINKER:-z,nodelete)

if(RDMX_INSTALL)
  install(TARGETS rdmx rdmx_static EXPORT rdmx-targets)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/rdmx TYPE INCLUDE)
endif()
