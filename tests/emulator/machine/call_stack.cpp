#include <dlfcn.h>
#include <execinfo.h>

#include <array>
#include <charconv>
#include <cstdint>
#include <sstream>

#include "machine/fault.hpp"
#include "process.hpp"

namespace einfuse::emulator {

std::string kernel_call_stack() {
  std::array<void*, 64> frames{};
  const int depth = backtrace(frames.data(), frames.size());
  std::vector<std::string> command;
  for (int frame = 0; frame < depth; ++frame) {
    Dl_info object{};
    if (dladdr(frames[frame], &object) == 0 || !std::string_view(object.dli_fname).ends_with(".kernel")) continue;
    if (command.empty()) command = {"addr2line", "--inlines", "-e", object.dli_fname};
    // A return address lies just after its call.
    const std::ptrdiff_t offset = static_cast<char*>(frames[frame]) - static_cast<char*>(object.dli_fbase) - 1;
    std::array<char, 16> digits{};
    command.emplace_back(digits.data(), std::to_chars(digits.begin(), digits.end(), offset, 16).ptr);
  }
  if (command.empty()) return "";

  const Finished finished = run_process(command);
  std::istringstream lines(finished.succeeded ? finished.output : "");
  std::string stack;
  for (std::string line; std::getline(lines, line);) {
    const std::size_t start = line.rfind("device/");
    if (start == std::string::npos || line.find("lists.hpp") != std::string::npos) continue;
    stack += concat("\n    at ", line.substr(start, line.find(' ', start) - start));
  }
  return stack;
}

}  // namespace einfuse::emulator
