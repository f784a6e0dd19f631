find_package(nlohmann_json REQUIRED)
add_executable(cli_test commands_test.cpp run_test.cpp sandbox.cpp)
target_link_libraries(cli_test PRIVATE einfuse_npy nlohmann_json::nlohmann_json GTest::gtest_main)
target_compile_definitions(cli_test PRIVATE EINFUSE_PROGRAM_DIRECTORY="$<TARGET_FILE_DIR:einfuse_cli>"
                                            EINFUSE_SOURCE_DIRECTORY="${PROJECT_SOURCE_DIR}")
add_dependencies(cli_test einfuse_cli)
add_test(NAME cli COMMAND cli_test --gtest_brief=1)
set_tests_properties(cli PROPERTIES LABELS cli)
