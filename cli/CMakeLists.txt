find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
if(NOT TARGET einfuse_reference)
  add_subdirectory(${PROJECT_SOURCE_DIR}/reference ${PROJECT_BINARY_DIR}/reference)
endif()

add_library(einfuse_npy STATIC npy.cpp)
target_link_libraries(einfuse_npy PUBLIC einfuse_internal einfuse_reference)

add_executable(einfuse_cli arguments.cpp files.cpp flags.cpp info.cpp main.cpp measure.cpp planning.cpp report.cpp
                           run.cpp workloads.cpp)
set_target_properties(einfuse_cli PROPERTIES OUTPUT_NAME einfuse)
target_link_libraries(einfuse_cli PRIVATE einfuse_npy CLI11::CLI11 nlohmann_json::nlohmann_json)
if(EINFUSE_INSTALL)
  install(TARGETS einfuse_cli)
endif()
