# A Dev build links with lld or gold, where the machine has one.
if(CMAKE_BUILD_TYPE STREQUAL "Dev")
  find_program(EINFUSE_FAST_LINKER NAMES ld.lld ld.gold)
  if(EINFUSE_FAST_LINKER MATCHES "ld\\.(lld|gold)$")
    add_link_options(-fuse-ld=${CMAKE_MATCH_1})
  endif()
endif()
