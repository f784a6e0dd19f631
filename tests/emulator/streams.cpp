#include "streams.hpp"

#include <chrono>
#include <cstring>
#include <optional>
#include <vector>

#include "bounds.hpp"

namespace einfuse::emulator {
namespace {

namespace abi = cuda::abi;

constexpr abi::Result kIllegalWhileCapturing = 900;

using Graph = std::vector<std::function<void()>>;
using Event = std::chrono::steady_clock::time_point;
/// A stream is the graph that it is capturing, if any.
using Stream = std::optional<Graph>;

bool capturing(abi::Stream stream) { return stream != nullptr && static_cast<Stream*>(stream)->has_value(); }

template <class Object>
abi::Result create(void** handle, unsigned /*flags*/) {
  *handle = new Object();
  return abi::kSuccess;
}

template <class Object>
abi::Result destroy(void* handle) {
  delete static_cast<Object*>(handle);
  return abi::kSuccess;
}

abi::Result queued(abi::Stream stream, std::function<void()> work) {
  enqueue(stream, std::move(work));
  return abi::kSuccess;
}

abi::Result allocate_into(void** pointer, std::size_t bytes) {
  if (bytes == 0) return abi::kInvalidValue;
  *pointer = allocate(bytes);
  return *pointer == nullptr ? abi::kOutOfMemory : abi::kSuccess;
}

void add_memory_calls(cuda::Driver& driver) {
  driver.memory_get_info = [](std::size_t* free_bytes, std::size_t* total_bytes) {
    *free_bytes = kMemoryBytes - allocated_bytes();
    *total_bytes = kMemoryBytes;
    return abi::kSuccess;
  };
  driver.allocate = allocate_into;
  driver.free = [](void* pointer) { return release(pointer) ? abi::kSuccess : abi::kInvalidValue; };
  driver.allocate_async = [](void** pointer, std::size_t bytes, abi::MemoryPool, abi::Stream) {
    return allocate_into(pointer, bytes);
  };
  // The memory lives as long as the work: a captured graph keeps it for its replays.
  driver.free_async = [](void* pointer, abi::Stream stream) {
    return queued(stream, [owner = std::shared_ptr<void>(pointer, release)] {});
  };
  driver.copy_async = [](void* to, const void* from, std::size_t bytes, abi::Stream stream) {
    return queued(stream, [=] { std::memmove(to, from, bytes); });
  };
  driver.fill_async = [](void* to, unsigned char value, std::size_t bytes, abi::Stream stream) {
    return queued(stream, [=] { std::memset(to, value, bytes); });
  };
}

void add_graph_calls(cuda::Driver& driver) {
  driver.begin_capture = [](abi::Stream stream, abi::CaptureMode) {
    if (stream == nullptr || capturing(stream)) return kIllegalWhileCapturing;
    static_cast<Stream*>(stream)->emplace();
    return abi::kSuccess;
  };
  driver.end_capture = [](abi::Stream stream, abi::Graph* graph) {
    if (!capturing(stream)) return abi::kInvalidValue;
    Stream& captured = *static_cast<Stream*>(stream);
    *graph = new Graph(captured.value_or(Graph()));
    captured.reset();
    return abi::kSuccess;
  };
  driver.graph_instantiate = [](abi::GraphExec* executable, abi::Graph graph, unsigned long long) {
    *executable = new Graph(*static_cast<Graph*>(graph));
    return abi::kSuccess;
  };
  driver.graph_launch = [](abi::GraphExec executable, abi::Stream stream) {
    for (const auto& work : *static_cast<Graph*>(executable)) enqueue(stream, work);
    return abi::kSuccess;
  };
  driver.graph_destroy = driver.graph_exec_destroy = destroy<Graph>;
}

}  // namespace

void enqueue(abi::Stream stream, std::function<void()> work) {
  if (!capturing(stream)) return work();
  static_cast<Stream*>(stream)->value().push_back(std::move(work));
}

void add_stream_calls(cuda::Driver& driver) {
  add_memory_calls(driver);
  add_graph_calls(driver);
  driver.stream_create = create<Stream>;
  driver.stream_destroy = destroy<Stream>;
  driver.stream_synchronize = [](abi::Stream stream) {
    return capturing(stream) ? kIllegalWhileCapturing : abi::kSuccess;
  };
  driver.event_create = create<Event>;
  driver.event_destroy = destroy<Event>;
  driver.event_record = [](abi::Event event, abi::Stream stream) {
    return queued(stream, [event] { *static_cast<Event*>(event) = Event::clock::now(); });
  };
  driver.event_elapsed = [](float* milliseconds, abi::Event start, abi::Event end) {
    using Milliseconds = std::chrono::duration<float, std::milli>;
    *milliseconds = Milliseconds(*static_cast<Event*>(end) - *static_cast<Event*>(start)).count();
    return abi::kSuccess;
  };
}

}  // namespace einfuse::emulator
