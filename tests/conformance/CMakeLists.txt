if(NOT TARGET einfuse_reference)
  add_subdirectory(${PROJECT_SOURCE_DIR}/reference ${PROJECT_BINARY_DIR}/reference)
endif()

file(GLOB harness CONFIGURE_DEPENDS harness/*.cpp)
add_library(conformance_harness STATIC ${harness})
target_include_directories(conformance_harness PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(conformance_harness PUBLIC einfuse_internal einfuse_reference GTest::gtest)

# The cases without a main function, which the emulator links with its own.
file(GLOB cases CONFIGURE_DEPENDS *_test.cpp)
add_library(conformance_cases OBJECT ${cases})
target_link_libraries(conformance_cases PUBLIC conformance_harness)

add_executable(conformance main.cpp)
target_link_libraries(conformance PRIVATE conformance_cases)
foreach(backend cpu cuda)
  add_test(NAME conformance_${backend} COMMAND conformance --gtest_filter=${backend}/* --gtest_brief=1)
  set_tests_properties(conformance_${backend} PROPERTIES LABELS "conformance;${backend}")
endforeach()
set_tests_properties(conformance_cuda PROPERTIES SKIP_REGULAR_EXPRESSION "\\[  PASSED  \\] 0 tests.\n\\[  SKIPPED \\] [0-9]+ tests.\n$")

add_executable(load main.cpp load.cpp)
target_link_libraries(load PRIVATE conformance_harness)
add_test(NAME load COMMAND load)
set_tests_properties(load PROPERTIES LABELS load RUN_SERIAL ON)
