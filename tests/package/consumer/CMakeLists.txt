cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

find_package(einfuse 0.1 REQUIRED)
add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE einfuse::einfuse)
add_executable(deployment deployment.cpp)
target_link_libraries(deployment PRIVATE einfuse::einfuse)

# cmake_package.sh cuts these out of docs/cpp.md.
file(GLOB snippets manual_*.cpp)
foreach(snippet IN LISTS snippets)
  get_filename_component(name ${snippet} NAME_WE)
  add_executable(${name} ${snippet})
  target_link_libraries(${name} PRIVATE einfuse::einfuse)
endforeach()
