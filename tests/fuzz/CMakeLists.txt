# libFuzzer targets for the readers of specs, epilogues, .npy files and tuning files, with ASan and UBSan.
# A project of its own, for Clang: `make fuzz` builds and runs it.
cmake_minimum_required(VERSION 3.22)
project(einfuse_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(root ${PROJECT_SOURCE_DIR}/../..)
include(${root}/cmake/blas.cmake)
include_directories(${root} ${root}/include ${root}/src ${root}/src/cpu/twins ${root}/device)
add_compile_options(-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS -fsanitize=address,undefined -fno-sanitize-recover=all)
add_link_options(-fsanitize=fuzzer,address,undefined)

# The code whose coverage guides the search: the readers, the rest of the front end, and the CPU back end's planning.
file(GLOB sources CONFIGURE_DEPENDS ${root}/src/core/*.cpp ${root}/src/epilogue/*.cpp ${root}/src/problem/*.cpp
     ${root}/src/cpu/*.cpp)
foreach(name api/analysis api/calls api/gradient api/guard api/program cuda/jit/system cuda/tuning/file)
  list(APPEND sources ${root}/src/${name}.cpp)
endforeach()
add_library(explored OBJECT ${sources} ${root}/cli/npy.cpp)
target_compile_options(explored PRIVATE -fsanitize=fuzzer-no-link)
target_link_libraries(explored PRIVATE einfuse::blas)

file(GLOB loops CONFIGURE_DEPENDS ${root}/src/cpu/loops/*.cpp)
set_source_files_properties(${loops} PROPERTIES COMPILE_OPTIONS "-O0;-ffp-contract=off;-fno-strict-aliasing")
add_library(support STATIC $<TARGET_OBJECTS:explored> ${loops} arithmetic.cpp interpreter.cpp soundness.cpp trial.cpp)
foreach(name array elements field)
  target_sources(support PRIVATE ${root}/reference/${name}.cpp)
endforeach()
target_link_libraries(support PRIVATE einfuse::blas)

foreach(reader spec epilogue npy tuning)
  add_executable(fuzz_${reader} ${reader}.cpp)
  target_link_libraries(fuzz_${reader} PRIVATE support)
endforeach()
target_sources(fuzz_epilogue PRIVATE mutator.cpp)
