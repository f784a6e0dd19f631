#include <charconv>

#include "api/description.hpp"
#include "api/prepared.hpp"
#include "cuda/devices.hpp"
#include "cuda/precompile.hpp"
#include "einfuse/cache.hpp"

namespace einfuse {
namespace {

cuda::Gpu gpu_of(std::string_view name) {
  constexpr std::string_view kLocal = "cuda:";
  if (name.starts_with(kLocal)) {
    int device = 0;
    const char* end = name.data() + name.size();
    const auto [stop, error] = std::from_chars(name.data() + kLocal.size(), end, device);
    if (error == std::errc() && stop == end) return cuda::describe_device(device);
  }
  return cuda::named_gpu(name);
}

}  // namespace

struct Precompiler::State {
  cuda::Precompiler kernels;
};

Precompiler::Precompiler(std::string_view gpu) : state_(new State{cuda::Precompiler(gpu_of(gpu))}) {}

Precompiler::~Precompiler() = default;

void Precompiler::add(const Call& call, const std::vector<View>& outputs) {
  state_->kernels.add(api::program_of(call, outputs.empty() ? api::dense_outputs(call) : outputs),
                      cuda::Options::parse(call.description().settings.options));
}

int Precompiler::compile(const Progress& progress) const {
  return state_->kernels.compile([&](int done, int total, const cuda::KernelSource& /*kernel*/) {
    if (progress) progress(done, total);
  });
}

}  // namespace einfuse
