add_executable(kernels_test kernels_test.cpp)
target_link_libraries(kernels_test PRIVATE einfuse_internal GTest::gtest_main)
add_test(NAME kernels_test COMMAND kernels_test --gtest_brief=1)
set_tests_properties(kernels_test PROPERTIES LABELS kernels)

# One model of each other architecture compiles a pointwise and a row epilogue.
if(TARGET einfuse_cli)
  foreach(model a100 a10 l4 b200 rtx5090)
    add_test(NAME kernels_${model}
             COMMAND einfuse_cli prepare "mk,nk->mn" f16:4096x768 f16:1024x768 --gpu ${model} -i bias=f16:1024
                     -e "return gelu(acc + bias[n]), softmax(acc, n)")
    set_tests_properties(kernels_${model} PROPERTIES LABELS kernels
                         ENVIRONMENT EINFUSE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/kernel-cache)
  endforeach()
endif()
