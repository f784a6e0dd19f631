#include "cuda/codegen/kernel_builder.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace einfuse::cuda {

int KernelBuilder::add_word(std::int64_t value) {
  step_.words.push_back(value);
  return static_cast<int>(step_.words.size()) - 1;
}

std::string KernelBuilder::word(std::int64_t value) { return concat("Word<", add_word(value), ">"); }

std::string KernelBuilder::divisor(std::int64_t value) {
  // With 2^shift at least 2^31 * value, the rounded-up multiplier's excess cannot carry a 31-bit dividend past a
  // whole quotient; and the multiplier stays under 2^32.
  const auto divisor = static_cast<std::uint64_t>(value);
  const std::uint64_t shift = 31 + std::bit_width(divisor - 1);
  const int first = add_word(static_cast<std::int64_t>(divisor | (shift << 32)));
  add_word(static_cast<std::int64_t>(((std::uint64_t{1} << shift) + divisor - 1) / divisor));
  return concat("Divisor<", first, ">");
}

std::string KernelBuilder::stride(std::int64_t value) {
  return value == 0 || value == 1 ? concat("Fixed<", value, ">") : word(value);
}

std::string KernelBuilder::strides(const Strides& strides, std::span<const int> modes) {
  std::vector<std::string> items;
  for (const int mode : modes) items.push_back(stride(mode < 0 ? 0 : strides[mode]));
  return list_of(items);
}

std::string KernelBuilder::address(std::optional<Address> address) {
  const int index = add_word(0);
  if (address) step_.pointers.push_back({.word = index, .address = *address});
  return concat("Word<", index, ">");
}

std::string KernelBuilder::tensor(const Tensor& tensor, std::span<const int> modes) {
  const int address = add_word(0);
  step_.pointers.push_back({.word = address, .address = address_of(tensor)});
  return concat("Tensor<", tensor.type, ", ", address, ", ", strides(tensor.strides, modes), ">");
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

void KernelBuilder::define(std::string_view name, std::string_view definition) {
  macros_ += concat("#define ", name, " ", definition, "\n");
}

std::string KernelBuilder::declare(std::string name, const Members& members) {
  declarations_ += concat("struct ", name, " {\n", members.body(), "};\n\n");
  return name;
}

Step KernelBuilder::finish(const Launch& launch, const Gpu& gpu) {
  // Whole groups of 64 bytes, so that the parameter's size is the same to the launcher and to the compiler.
  while (step_.words.empty() || step_.words.size() % 8 != 0) add_word(0);
  step_.source =
      concat(macros_, "#include \"", launch.header, "\"\n\nnamespace einfuse::device {\n\n", declarations_,
             "EF_KERNEL(", launch.name, ", ", std::max(launch.threads, launch.thread_bound), ", ",
             launch.blocks_per_multiprocessor, ", Parameters<", step_.tensor_maps.size(), ", ", step_.words.size(),
             ">) {\n  ", launch.entry, "(parameters.maps, parameters.words);\n}\n\n}  // namespace einfuse::device\n");
  step_.name = launch.name;
  step_.description = launch.description;
  step_.architecture = concat("sm_", gpu.capability, gpu.capability == 90 ? "a" : "");
  step_.blocks = launch.blocks;
  step_.threads = launch.threads;
  step_.cluster = launch.cluster;
  step_.shared_bytes = launch.shared_bytes;
  step_.dependent_launch = gpu.capability >= 90 && launch.may_start_early;
  return std::move(step_);
}

}  // namespace einfuse::cuda
