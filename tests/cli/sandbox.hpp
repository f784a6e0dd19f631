// Runs the einfuse program as a user does: from a shell, in a directory of its own that holds the files of data/.
#pragma once

#include <gtest/gtest.h>

#include <set>
#include <string>

namespace einfuse::cli {

struct Outcome {
  int status = 0;
  std::string out;
  std::string err;
};

class Sandbox : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  /// `einfuse` is on the path, and its kernel cache is the directory "cache".
  [[nodiscard]] Outcome shell(const std::string& command) const;
  /// Expects success, and returns the standard output.
  std::string succeeds(const std::string& command) const;  // NOLINT(modernize-use-nodiscard)
  /// Expects this exit status, a message that holds `cause`, and no new file.
  void refuses(const std::string& command, const std::string& cause, int status = 2) const;

  /// Paths are absolute, or relative to the directory.
  [[nodiscard]] std::string read(const std::string& path) const;
  void write(const std::string& path, const std::string& contents) const;

 private:
  [[nodiscard]] std::set<std::string> files() const;

  std::string root_;
};

}  // namespace einfuse::cli
