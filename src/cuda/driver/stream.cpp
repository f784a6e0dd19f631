#include "cuda/driver/stream.hpp"

#include "cuda/driver/context.hpp"

namespace einfuse::cuda {
namespace {

using Destroy = abi::Result (*)(void*);

/// Owns a handle that `destroy` frees within the device's context.
std::shared_ptr<void> own(int device, void* handle, Destroy destroy) {
  return {handle, [context = &primary_context(device), destroy](void* owned) {
            release_in(*context, [&](const Driver& /*calls*/) { destroy(owned); });
          }};
}

std::shared_ptr<void> make_event(int device) {
  const ContextScope scope(device);
  abi::Event event = nullptr;
  check(scope->event_create(&event, 0), "creating an event");
  return own(device, event, scope->event_destroy);
}

}  // namespace

void synchronize(int device, void* stream) {
  check(ContextScope(device)->stream_synchronize(stream), "the work on the stream");
}

void synchronize(int device) { check(ContextScope(device)->context_synchronize(), "the work on the GPU"); }

Stream::Stream(int device) : device_(device) {
  const ContextScope scope(device);
  abi::Stream stream = nullptr;
  check(scope->stream_create(&stream, abi::kStreamNonBlocking), "creating a stream");
  handle_ = own(device, stream, scope->stream_destroy);
}

double seconds_on(const Stream& stream, const std::function<void()>& enqueue) {
  const ContextScope scope(stream.device());
  const auto start = make_event(stream.device());
  const auto end = make_event(stream.device());
  check(scope->event_record(start.get(), stream.handle()), "recording an event");
  enqueue();
  check(scope->event_record(end.get(), stream.handle()), "recording an event");
  check(scope->event_synchronize(end.get()), "the timed work");
  float milliseconds = 0;
  check(scope->event_elapsed(&milliseconds, start.get(), end.get()), "reading the time");
  return milliseconds * 1e-3;
}

CapturedGraph::CapturedGraph(const Stream& stream, const std::function<void()>& enqueue, abi::CaptureMode mode) {
  const ContextScope scope(stream.device());
  abi::Graph graph = nullptr;
  check(scope->begin_capture(stream.handle(), mode), "starting a stream capture");
  try {
    enqueue();
  } catch (...) {
    if (scope->end_capture(stream.handle(), &graph) == abi::kSuccess) scope->graph_destroy(graph);
    throw;
  }
  check(scope->end_capture(stream.handle(), &graph), "capturing a stream");
  const auto recorded = own(stream.device(), graph, scope->graph_destroy);
  abi::GraphExec executable = nullptr;
  check(scope->graph_instantiate(&executable, graph, 0), "instantiating a graph");
  executable_ = own(stream.device(), executable, scope->graph_exec_destroy);
}

void CapturedGraph::launch(const Stream& stream) const {
  check(ContextScope(stream.device())->graph_launch(executable_.get(), stream.handle()), "launching a graph");
}

}  // namespace einfuse::cuda
