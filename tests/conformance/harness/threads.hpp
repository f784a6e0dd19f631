// Tests that run on several threads.
#pragma once

#include <functional>
#include <thread>
#include <vector>

#include "conformance/harness/registry.hpp"
#include "core/text.hpp"

namespace einfuse::conformance {

/// Runs `work(i)` on `count` new threads at once. An exception fails the test.
inline void on_threads(int count, const std::function<void(int)>& work) {
  std::vector<std::jthread> threads;
  for (int i = 0; i < count; ++i) {
    threads.emplace_back([&work, i] {
      try {
        work(i);
      } catch (const std::exception& error) {
        fail(concat("thread ", i, ": ", error.what()));
      }
    });
  }
}

}  // namespace einfuse::conformance
