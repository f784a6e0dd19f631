#include "sandbox.hpp"

#include <sys/wait.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace einfuse::cli {

namespace fs = std::filesystem;

void Sandbox::SetUp() {
  root_ = fs::temp_directory_path() / "einfuse-cli-XXXXXX";
  ASSERT_NE(mkdtemp(root_.data()), nullptr);
  fs::copy(EINFUSE_SOURCE_DIRECTORY "/tests/cli/data", root_ + "/files");
}

void Sandbox::TearDown() { fs::remove_all(root_); }

Outcome Sandbox::shell(const std::string& command) const {
  const std::string script = "cd '" + root_ +
                             "/files' && export PATH='" EINFUSE_PROGRAM_DIRECTORY
                             "':\"$PATH\" EINFUSE_CACHE_DIR=\"$PWD/cache\" && (set -e\n" +
                             command + "\n) >../out 2>../err";
  const int status = std::system(script.c_str());  // NOLINT(bugprone-command-processor): the tests are shell commands.
  return {WEXITSTATUS(status), read("../out"), read("../err")};
}

std::string Sandbox::succeeds(const std::string& command) const {
  const Outcome outcome = shell(command);
  EXPECT_EQ(outcome.status, 0) << command << "\n" << outcome.out << outcome.err;
  return outcome.out;
}

void Sandbox::refuses(const std::string& command, const std::string& cause, int status) const {
  const std::set<std::string> before = files();
  const Outcome outcome = shell(command);
  EXPECT_EQ(outcome.status, status) << command << "\n" << outcome.err;
  EXPECT_NE(outcome.err.find(cause), std::string::npos) << command << "\n" << outcome.err;
  EXPECT_EQ(outcome.out, "") << command;
  EXPECT_EQ(files(), before) << command;
}

std::string Sandbox::read(const std::string& path) const {
  std::ostringstream contents;
  contents << std::ifstream(fs::path(root_) / "files" / path, std::ios::binary).rdbuf();
  return contents.str();
}

void Sandbox::write(const std::string& path, const std::string& contents) const {
  std::ofstream(fs::path(root_) / "files" / path, std::ios::binary) << contents;
}

std::set<std::string> Sandbox::files() const {
  std::set<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(root_ + "/files"))
    names.insert(entry.path().filename());
  names.erase("cache");
  return names;
}

}  // namespace einfuse::cli
