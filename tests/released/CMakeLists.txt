# The C++ programs of each release. Like a user's, they see only the public headers.
file(GLOB programs CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */cpp/*.cpp)
foreach(source IN LISTS programs)
  string(REGEX REPLACE "(.*)/cpp/(.*)\\.cpp" "released_\\1_\\2" name ${source})
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE einfuse::einfuse)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES LABELS released)
endforeach()
