# libFuzzer targets for the readers of specs, epilogues, .npy files and tuning files, with ASan and UBSan.
# A project of its own, for Clang: `make fuzz` builds and runs it.
cmake_minimum_required(VERSION 3.22)
project(einfuse_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
add_compile_options(-gline-tables-only -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
add_link_options(-fsanitize=fuzzer,address,undefined)

# The front end needs no back end.
set(root ${PROJECT_SOURCE_DIR}/../..)
file(GLOB sources CONFIGURE_DEPENDS ${root}/src/core/*.cpp ${root}/src/epilogue/*.cpp ${root}/src/problem/*.cpp)
foreach(name analysis calls gradient program)
  list(APPEND sources ${root}/src/api/${name}.cpp)
endforeach()
add_library(front_end STATIC ${sources})
target_include_directories(front_end PUBLIC ${root}/include ${root}/src)

foreach(reader spec epilogue)
  add_executable(fuzz_${reader} ${reader}.cpp)
  target_link_libraries(fuzz_${reader} PRIVATE front_end)
endforeach()

add_executable(fuzz_npy npy.cpp ${root}/cli/npy.cpp ${root}/src/core/types.cpp)
foreach(name array elements field)
  target_sources(fuzz_npy PRIVATE ${root}/reference/${name}.cpp)
endforeach()
target_include_directories(fuzz_npy PRIVATE ${root} ${root}/include ${root}/src)

add_executable(fuzz_tuning tuning.cpp ${root}/src/cuda/tuning/file.cpp ${root}/src/cuda/jit/system.cpp)
target_include_directories(fuzz_tuning PRIVATE ${root}/include ${root}/src)
