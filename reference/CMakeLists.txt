# The f64 oracle of the tests and of the command line's verification. It takes the DType enumeration from the library
# and links none of its code.
add_library(einfuse_reference STATIC array.cpp compare.cpp contraction.cpp elements.cpp field.cpp functions.cpp
                                     random.cpp reductions.cpp)
target_include_directories(einfuse_reference PUBLIC "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}")
target_compile_options(einfuse_reference PRIVATE -O3 -fno-semantic-interposition)
