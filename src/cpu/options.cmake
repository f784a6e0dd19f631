# The inner loops are optimised in every build type: unoptimised, they make the tests take far longer than they take
# to compile. Without contraction, every instruction set gives the same bits; the other flags let loops vectorise.
file(GLOB cpu_loops CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/loops/*.cpp)
set_source_files_properties(
  ${cpu_loops} PROPERTIES COMPILE_OPTIONS
                          "-O3;-ffp-contract=off;-fno-math-errno;-fno-trapping-math;-fno-strict-aliasing")
