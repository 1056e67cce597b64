find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBNL REQUIRED IMPORTED_TARGET libnl-3.0)

# The layers, lowest first. Each includes only from those before it.
set(rdmx_layers base abi discovery verbs embedded providers cm mad net testing)

# Compiled once, for both the shared and the static library.
set(rdmx_objects)
foreach(layer IN LISTS rdmx_layers)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer}/*.cpp)
  if(sources)
    add_library(rdmx_${layer} OBJECT ${sources})
    target_include_directories(rdmx_${layer} PRIVATE ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
    target_link_libraries(rdmx_${layer} PRIVATE PkgConfig::LIBNL)
    set_target_properties(rdmx_${layer} PROPERTIES
      POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
    list(APPEND rdmx_objects $<TARGET_OBJECTS:rdmx_${layer}>)
  endif()
endforeach()

add_library(rdmx SHARED ${rdmx_objects})
add_library(rdmx_static STATIC ${rdmx_objects})
add_library(rdmx::rdmx ALIAS rdmx)
add_library(rdmx::static ALIAS rdmx_static)
foreach(library rdmx rdmx_static)
  target_include_directories(${library} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_compile_features(${library} PUBLIC cxx_std_20)
  target_link_libraries(${library} PRIVATE PkgConfig::LIBNL Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
set_target_properties(rdmx PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
set_target_properties(rdmx_static PROPERTIES OUTPUT_NAME rdmx)
# Worker threads are never joined, so their code must not be unloaded.
target_link_options(rdmx PRIVATE LINKER:-z,nodelete)

install(TARGETS rdmx rdmx_static)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/rdmx TYPE INCLUDE)
