# One program per layer: core*.cpp make unit_core, and so on.
foreach(layer core epilogue problem api cpu cuda plan)
  file(GLOB sources CONFIGURE_DEPENDS ${layer}*.cpp)
  if(sources)
    add_executable(unit_${layer} ${sources})
    target_link_libraries(unit_${layer} PRIVATE einfuse_internal GTest::gmock GTest::gtest_main)
    add_test(NAME unit_${layer} COMMAND unit_${layer})
    set_tests_properties(unit_${layer} PROPERTIES LABELS unit)
  endif()
endforeach()

add_library(old_cuda_library MODULE old_cuda_library.cpp)
add_dependencies(unit_cuda old_cuda_library)
target_compile_definitions(unit_cuda PRIVATE OLD_CUDA_LIBRARY="$<TARGET_FILE:old_cuda_library>"
                           RELEASED_TUNING_FILE="${PROJECT_SOURCE_DIR}/tests/released/tuning/tuning-1.txt")
find_path(EINFUSE_CUDA_INCLUDE_DIR nvrtc.h HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include)
if(EINFUSE_CUDA_INCLUDE_DIR)
  target_include_directories(unit_cuda SYSTEM PRIVATE ${EINFUSE_CUDA_INCLUDE_DIR})
endif()
