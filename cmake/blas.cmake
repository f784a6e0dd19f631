# Defines einfuse::blas: OpenBLAS, from the system or, in a wheel, from the scipy-openblas32 package.
option(EINFUSE_SCIPY_OPENBLAS "Take OpenBLAS from Python's scipy-openblas32 package" ${for_wheel})

add_library(einfuse::blas INTERFACE IMPORTED)

if(EINFUSE_SCIPY_OPENBLAS)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import scipy_openblas32 as blas; print(blas.__path__[0], end='')"
    OUTPUT_VARIABLE package COMMAND_ERROR_IS_FATAL ANY)
  # A wheel carries every library of this directory: OpenBLAS and the Fortran runtime that it needs.
  set(EINFUSE_BLAS_LIBRARY_DIR ${package}/lib)
  set(EINFUSE_BLAS_INCLUDE_DIR ${package}/include)
  file(GLOB EINFUSE_BLAS_LIBRARY ${EINFUSE_BLAS_LIBRARY_DIR}/libscipy_openblas*.so)
  target_compile_definitions(einfuse::blas INTERFACE EINFUSE_BLAS_PREFIX=scipy_)
else()
  find_library(EINFUSE_BLAS_LIBRARY openblas)
  find_path(EINFUSE_BLAS_INCLUDE_DIR openblas_config.h PATH_SUFFIXES openblas)
endif()

if(NOT EINFUSE_BLAS_LIBRARY OR NOT EINFUSE_BLAS_INCLUDE_DIR)
  message(FATAL_ERROR "einfuse needs OpenBLAS. On Debian or Ubuntu: apt-get install libopenblas-dev")
endif()
file(STRINGS ${EINFUSE_BLAS_INCLUDE_DIR}/openblas_config.h wide_sizes REGEX "^#define +OPENBLAS_USE64BITINT")
if(wide_sizes)
  message(FATAL_ERROR "einfuse needs OpenBLAS with 32-bit sizes, but ${EINFUSE_BLAS_INCLUDE_DIR} describes one with "
                      "64-bit sizes. Set EINFUSE_BLAS_LIBRARY and EINFUSE_BLAS_INCLUDE_DIR to another.")
endif()
target_include_directories(einfuse::blas INTERFACE ${EINFUSE_BLAS_INCLUDE_DIR})
target_link_libraries(einfuse::blas INTERFACE ${EINFUSE_BLAS_LIBRARY})
