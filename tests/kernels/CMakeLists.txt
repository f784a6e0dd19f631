add_executable(kernels_test kernels_test.cpp)
target_link_libraries(kernels_test PRIVATE einfuse_internal GTest::gtest_main)
add_test(NAME kernels_test COMMAND kernels_test --gtest_brief=1)
set_tests_properties(kernels_test PROPERTIES LABELS kernels)
