# Each example checks its own answer, so each is also a test.
file(GLOB examples CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS examples)
  get_filename_component(name ${source} NAME_WE)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE einfuse::einfuse)
  add_test(NAME example_${name} COMMAND example_${name})
endforeach()
