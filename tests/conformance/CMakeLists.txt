if(NOT TARGET einfuse_reference)
  add_subdirectory(${PROJECT_SOURCE_DIR}/reference ${PROJECT_BINARY_DIR}/reference)
endif()

# The cases without a main function, which the emulator links with its own.
file(GLOB cases CONFIGURE_DEPENDS *_test.cpp harness/*.cpp)
add_library(conformance_cases OBJECT ${cases})
target_include_directories(conformance_cases PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(conformance_cases PUBLIC einfuse_internal einfuse_reference GTest::gtest)

add_executable(conformance main.cpp)
target_link_libraries(conformance PRIVATE conformance_cases)
foreach(backend cpu cuda)
  add_test(NAME conformance_${backend} COMMAND conformance --gtest_filter=${backend}/* --gtest_brief=1)
  set_tests_properties(conformance_${backend} PROPERTIES LABELS "conformance;${backend}")
endforeach()
set_tests_properties(conformance_cuda PROPERTIES SKIP_REGULAR_EXPRESSION "\\[  PASSED  \\] 0 tests.\n\\[  SKIPPED \\] [0-9]+ tests.\n$")
