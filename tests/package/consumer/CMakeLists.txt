cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

find_package(einfuse 0.1 REQUIRED)
add_executable(app main.cpp)
target_link_libraries(app PRIVATE einfuse::einfuse)
