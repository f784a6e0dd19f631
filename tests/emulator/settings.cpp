#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "core/text.hpp"
#include "cuda/devices.hpp"
#include "emulator.hpp"

namespace einfuse::emulator {
namespace {

template <class Number>
bool read_number(std::string_view text, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size();
}

bool apply(Settings& settings, std::string_view key, std::string_view value) {
  if (key == "seed") return read_number(value, settings.seed);
  if (key == "multiprocessors") return read_number(value, settings.multiprocessors) && settings.multiprocessors > 0;
  if (key == "model") {
    settings.model = value;
    return true;
  }
  constexpr std::array<std::string_view, 4> kCompletions{"mixed", "early", "late", "random"};
  const auto index = std::ranges::find(kCompletions, value) - kCompletions.begin();
  settings.completion = static_cast<Completion>(index);
  return key == "completion" && index < kCompletions.size();
}

}  // namespace

Settings Settings::from_environment() {
  Settings settings;
  const char* variable = std::getenv("EINFUSE_EMULATOR");
  for (std::string_view rest = variable == nullptr ? "" : variable; !rest.empty();) {
    const std::string_view item = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(rest.size(), item.size() + 1));
    const std::size_t equals = item.find('=');
    if (equals == std::string_view::npos || !apply(settings, item.substr(0, equals), item.substr(equals + 1))) {
      throw ValueError(concat("EINFUSE_EMULATOR: cannot use \"", item, "\". The settings are model=NAME, ",
                              "multiprocessors=N, completion=mixed|early|late|random and seed=N."));
    }
  }
  return settings;
}

cuda::Gpu Settings::gpu() const {
  cuda::Gpu gpu = cuda::named_gpu(model);
  gpu.name = concat("emulated ", gpu.name);
  gpu.memory_bytes_per_second *= static_cast<double>(multiprocessors) / gpu.multiprocessors;
  gpu.multiprocessors = multiprocessors;
  for (int blocks = 1; blocks < gpu.resident_clusters.size(); ++blocks) {
    // Every size that the model can run stays available, so that tests reach it.
    int& clusters = gpu.resident_clusters[blocks];
    if (clusters > 0) clusters = std::max(1, multiprocessors / blocks);
  }
  return gpu;
}

}  // namespace einfuse::emulator
