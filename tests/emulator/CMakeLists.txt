find_package(Boost QUIET CONFIG COMPONENTS context)
if(NOT TARGET Boost::context)
  message(WARNING "Boost.Context is missing, so the GPU emulator and its tests are left out")
  return()
endif()

configure_file(locations.hpp.in locations.hpp)

# An object library with exported symbols: the kernels that a program loads call the instructions in it.
file(GLOB machine CONFIGURE_DEPENDS machine/*.cpp)
add_library(emulator OBJECT ${machine} bounds.cpp compiler.cpp driver.cpp process.cpp settings.cpp streams.cpp)
set_source_files_properties(${machine} PROPERTIES COMPILE_OPTIONS "-O3;-fno-semantic-interposition")
target_include_directories(emulator PUBLIC . twins ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(emulator PUBLIC einfuse_internal Boost::context ${CMAKE_DL_LIBS})
target_link_options(emulator INTERFACE -rdynamic)

file(GLOB tests CONFIGURE_DEPENDS tests/*.cpp)
add_executable(emulator_test ${tests})
target_link_libraries(emulator_test PRIVATE emulator GTest::gtest_main)
add_test(NAME emulator_test COMMAND emulator_test)
set_tests_properties(emulator_test PROPERTIES LABELS emulator)

add_executable(emulated_conformance conformance_main.cpp)
target_link_libraries(emulated_conformance PRIVATE emulator conformance_cases)
set(shards 4)
foreach(shard RANGE 1 ${shards})
  math(EXPR index "${shard} - 1")
  add_test(NAME conformance_emulated_${shard} COMMAND emulated_conformance --gtest_brief=1)
  set_tests_properties(conformance_emulated_${shard} PROPERTIES
    LABELS "conformance;emulator" ENVIRONMENT "GTEST_TOTAL_SHARDS=${shards};GTEST_SHARD_INDEX=${index}")
endforeach()

# An sm_86 has the least shared memory, and none of the instructions that came later.
add_test(NAME conformance_emulated_sm86
         COMMAND emulated_conformance --gtest_brief=1 --gtest_filter=*Ampere.*:*HardCases.*:*RowFusions.*:*Types.*)
set_tests_properties(conformance_emulated_sm86 PROPERTIES
  LABELS "conformance;emulator" ENVIRONMENT EINFUSE_EMULATOR=model=a10)
