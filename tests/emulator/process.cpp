#include "process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

namespace einfuse::emulator {

Finished run_process(std::vector<std::string> command) {
  const auto not_started = [&](int error) {
    return Finished{.output = "cannot run " + command[0] + ": " + std::generic_category().message(error)};
  };
  std::vector<char*> arguments(command.size() + 1);
  for (std::size_t at = 0; at < command.size(); ++at) arguments[at] = command[at].data();
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return not_started(errno);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);

  Finished finished;
  std::array<char, 4096> buffer{};
  for (ssize_t count = 0; (count = TEMP_FAILURE_RETRY(read(ends[0], buffer.data(), buffer.size()))) > 0;) {
    finished.output.append(buffer.data(), count);
  }
  close(ends[0]);
  if (error != 0) return not_started(error);
  int status = 0;
  finished.succeeded = TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == 0;
  return finished;
}

}  // namespace einfuse::emulator
