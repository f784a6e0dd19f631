// Runs another program, without a shell.
#pragma once

#include <string>
#include <vector>

namespace einfuse::emulator {

struct Finished {
  bool succeeded = false;
  std::string output;  ///< Its standard output and error, or why it did not start.
};

Finished run_process(std::vector<std::string> command);

}  // namespace einfuse::emulator
