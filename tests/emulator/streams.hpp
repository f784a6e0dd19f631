// The emulated driver's streams, graphs, events and memory calls. Work runs as it is queued, unless it is captured.
#pragma once

#include <functional>

#include "cuda/driver/driver.hpp"

namespace einfuse::emulator {

void enqueue(cuda::abi::Stream stream, std::function<void()> work);

void add_stream_calls(cuda::Driver& driver);

}  // namespace einfuse::emulator
