// Runs slow, independent jobs side by side.
#pragma once

#include <cstddef>
#include <functional>

namespace einfuse::cuda {

/// Calls `job` for each number below `count`, on this thread and up to one thread per core. After a job throws no
/// other starts, and the exception is thrown here.
void for_each_in_parallel(std::size_t count, const std::function<void(std::size_t)>& job);

}  // namespace einfuse::cuda
