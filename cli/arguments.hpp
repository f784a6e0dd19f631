// Turns the command line into a command to run.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/report.hpp"

namespace einfuse::cli {

struct Invocation {
  std::function<Report()> command;  ///< Empty if `text` is all that was asked for.
  std::string text;
  bool json = false;
};

/// `arguments` lacks the program's name. Throws ValueError for bad usage.
Invocation parse_arguments(std::vector<std::string> arguments);

}  // namespace einfuse::cli
