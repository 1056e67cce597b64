find_package(CLI11 REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)

# It sees the public headers only.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(rdmx-tool ${sources})
set_target_properties(rdmx-tool PROPERTIES OUTPUT_NAME rdmx)
target_compile_definitions(rdmx-tool PRIVATE RDMX_VERSION="${PROJECT_VERSION}"
  RDMX_SONAME="$<TARGET_SONAME_FILE_NAME:rdmx>")
target_link_libraries(rdmx-tool PRIVATE rdmx::rdmx CLI11::CLI11 nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
add_dependencies(rdmx-tool rdmx_rdmacm rdmx_ibverbs rdmx_paths)
# Optimizing the two header-only libraries would take minutes, and no report would be noticeably faster.
target_compile_options(rdmx-tool PRIVATE ${rdmx_quick_options})
install(TARGETS rdmx-tool)
install(FILES ${PROJECT_SOURCE_DIR}/docs/rdmx.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
