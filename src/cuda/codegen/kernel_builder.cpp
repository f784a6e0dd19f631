#include "cuda/codegen/kernel_builder.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/cache.hpp"

namespace einfuse::cuda {

int KernelBuilder::add_word(std::int64_t value) {
  step_.words.push_back(value);
  return static_cast<int>(step_.words.size()) - 1;
}

Code KernelBuilder::word(std::int64_t value) { return Code("Word<", add_word(value), ">"); }

Code KernelBuilder::divisor(std::int64_t value) {
  // With 2^shift at least 2^31 * value, the rounded-up multiplier's excess cannot carry a 31-bit dividend past a
  // whole quotient; and the multiplier stays under 2^32.
  const auto divisor = static_cast<std::uint64_t>(value);
  const std::uint64_t shift = 31 + std::bit_width(divisor - 1);
  const int first = add_word(static_cast<std::int64_t>(divisor | (shift << 32)));
  add_word(static_cast<std::int64_t>(((std::uint64_t{1} << shift) + divisor - 1) / divisor));
  return Code("Divisor<", first, ">");
}

Code KernelBuilder::stride(std::int64_t value) {
  return value == 0 || value == 1 ? Code("Fixed<", value, ">") : word(value);
}

Code KernelBuilder::strides(const Strides& strides, std::span<const int> modes) {
  std::vector<Code> items;
  for (const int mode : modes) items.push_back(stride(mode < 0 ? 0 : strides[mode]));
  return list_of(items);
}

Code KernelBuilder::address(std::optional<Address> address) {
  const int index = add_word(0);
  if (address) step_.pointers.push_back({.word = index, .address = *address});
  return Code("Word<", index, ">");
}

Code KernelBuilder::tensor(const Tensor& tensor, std::span<const int> modes) {
  const int address = add_word(0);
  step_.pointers.push_back({.word = address, .address = address_of(tensor)});
  return Code("Tensor<", tensor.type, ", ", address, ", ", strides(tensor.strides, modes), ">");
}

Code KernelBuilder::distance(const Tensor& from, const Tensor& to) {
  if (from.buffer == to.buffer) return word(to.offset - from.offset);
  const auto first = static_cast<int>(step_.words.size());
  for (const Tensor* end : {&from, &to}) step_.pointers.push_back({.word = add_word(0), .address = address_of(*end)});
  return Code("Distance<", first, ", ", first + 1, ", ", size_of(from.type), ">");
}

int KernelBuilder::scalar(const Scalar& scalar, DType type) {
  const int word = add_word(0);
  step_.scalars.push_back({.word = word, .scalar = scalar, .type = type});
  return word;
}

int KernelBuilder::tensor_map(TensorMapSpec spec) {
  step_.tensor_maps.push_back(std::move(spec));
  return static_cast<int>(step_.tensor_maps.size()) - 1;
}

void KernelBuilder::define(const Code& name, const Code& definition) {
  macros_.add("#define ", name, " ", definition, "\n");
}

Code KernelBuilder::declare(const Code& name, const Members& members) {
  declarations_.add("struct ", name, " {\n", members.body(), "};\n\n");
  return name;
}

Code KernelBuilder::source_of(const Launch& launch) {
  // Whole groups of 64 bytes, so that the parameter's size is the same to the launcher and to the compiler.
  while (step_.words.empty() || step_.words.size() % 8 != 0) add_word(0);
  return Code(macros_, "#include \"", launch.header, "\"\n\nnamespace einfuse::device {\n\n", declarations_,
              "EF_KERNEL(", launch.name, ", ", std::max(launch.threads, launch.thread_bound), ", ",
              launch.blocks_per_multiprocessor, ", Parameters<", step_.tensor_maps.size(), ", ", step_.words.size(),
              ">) {\n  ", launch.entry, "(parameters.maps, parameters.words);\n}\n\n}  // namespace einfuse::device\n");
}

Step KernelBuilder::build(const Gpu& gpu, const std::function<Launch(KernelBuilder&)>& describe) {
  constexpr std::size_t kMostSources = 1024;
  static auto& sources = Cache<const std::string>::lasting(kMostSources);
  KernelBuilder kernel;
  Launch launch = describe(kernel);
  const Code code = kernel.source_of(launch);
  const auto known_source = [&] {
    Key key;
    key.add(code.fingerprint());
    if (auto source = sources.find(key)) return source;
    const Spelling spelling;
    KernelBuilder again;
    return sources.insert(key, std::make_shared<const std::string>(again.source_of(describe(again)).text()));
  };

  Step step = std::move(kernel.step_);
  step.source = Spelling::is_on() ? code.text() : *known_source();
  step.name = std::move(launch.name);
  step.description = std::move(launch.description);
  step.architecture = concat("sm_", gpu.capability, gpu.capability == 90 ? "a" : "");
  step.blocks = launch.blocks;
  step.threads = launch.threads;
  step.cluster = launch.cluster;
  step.shared_bytes = launch.shared_bytes;
  step.dependent_launch = gpu.capability >= 90 && launch.may_start_early;
  return step;
}

}  // namespace einfuse::cuda
