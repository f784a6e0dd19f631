cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

find_package(einfuse 0.1 REQUIRED)
add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE einfuse::einfuse)
add_executable(deployment deployment.cpp)
target_link_libraries(deployment PRIVATE einfuse::einfuse)
