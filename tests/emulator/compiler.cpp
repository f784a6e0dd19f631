#include "compiler.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <set>
#include <sstream>

#include "core/text.hpp"
#include "cuda/jit/headers.hpp"
#include "cuda/jit/system.hpp"
#include "einfuse/error.hpp"
#include "locations.hpp"
#include "process.hpp"

namespace einfuse::emulator {
namespace {

struct File {
  std::string path;  ///< Within the repository.
  std::string text;
};

File included_file(const std::string& name) {
  for (const char* directory : {"tests/emulator/twins/", "src/cpu/twins/"}) {
    const std::string path = directory + name;
    if (auto text = cuda::read_file(concat(kRepository, "/", path), cuda::Trust::kAnyFile)) return {path, *text};
  }
  if (name.starts_with("ptx/")) throw DeviceError(concat("device/", name, " has no twin in tests/emulator/twins"));
  for (const cuda::Header& header : cuda::device_headers().files) {
    if (name == header.name) return {"device/" + name, header.text};
  }
  throw DeviceError(concat("a kernel includes \"", name, "\", which is not in device/"));
}

/// Appends the file with each first #include replaced by its text. The result depends on no path, so checkouts share
/// objects, and a change to one header keeps the objects of kernels that do not use it.
void flatten(const File& file, std::set<std::string>& seen, std::string& flat) {
  constexpr std::string_view kInclude = "#include \"";
  const auto resume_at = [&](int line) { flat += concat("#line ", line, " \"", file.path, "\"\n"); };
  resume_at(1);
  std::istringstream lines(file.text);
  int next = 2;
  for (std::string line; std::getline(lines, line); ++next) {
    if (!line.starts_with(kInclude)) {
      flat += line == "#pragma once" ? "\n" : line + "\n";
      continue;
    }
    const std::string name = line.substr(kInclude.size(), line.rfind('"') - kInclude.size());
    if (seen.insert(name).second) flatten(included_file(name), seen, flat);
    resume_at(next);
  }
}

std::string cache_directory() {
  if (std::string chosen = cuda::environment("EINFUSE_EMULATOR_CACHE"); !chosen.empty()) return chosen;
  if (const std::string base = cuda::environment("XDG_CACHE_HOME"); !base.empty()) return base + "/einfuse-emulator";
  if (const std::string home = cuda::environment("HOME"); !home.empty()) return home + "/.cache/einfuse-emulator";
  throw DeviceError("the emulator has no place for its kernels. Set EINFUSE_EMULATOR_CACHE to a directory.");
}

std::vector<std::string> compiler_command() {
  // Line tables let a fault name its place. Locals start as a pattern, as registers start with anything.
  return {kCompiler,
          "-std=c++20",
          "-O1",
          "-fno-strict-aliasing",
          "-fno-optimize-sibling-calls",
          "-g1",
          "-pipe",
          "-shared",
          "-fPIC",
          "-nostdinc",
          "-fvisibility=hidden",
          "-fno-exceptions",
          "-fno-rtti",
          "-funwind-tables",
          "-ffp-contract=off",
          "-fno-math-errno",
          "-ftrivial-auto-var-init=pattern",
          "-Werror=return-type",
          "-fmax-errors=3"};
}

}  // namespace

std::string compile_for_host(const std::string& source) {
  std::string flat;
  std::set<std::string> seen;
  flatten({"generated", source}, seen, flat);
  std::vector<std::string> command = compiler_command();
  const std::string stem =
      concat(cache_directory(), "/", cuda::checksum(concat(join(command, " "), __VERSION__, flat)));
  std::string object = stem + ".kernel";
  if (access(object.c_str(), R_OK) == 0) return object;

  static std::atomic<int> attempts = 0;
  const std::string text = stem + ".cpp";
  const std::string partial = concat(object, cuda::kPartialSuffix, getpid(), "-", attempts++);
  if (!cuda::write_file(text, flat)) throw DeviceError(concat("the emulator cannot write ", text));
  command.insert(command.end(), {text, "-o", partial});
  const Finished finished = run_process(command);
  if (!finished.succeeded) throw DeviceError(concat("the host compiler refuses ", text, ":\n", finished.output));
  if (std::rename(partial.c_str(), object.c_str()) != 0)
    throw DeviceError(concat("the emulator cannot write ", object));
  return object;
}

}  // namespace einfuse::emulator
