#include "cuda/launch.hpp"

#include <algorithm>
#include <bit>
#include <climits>
#include <cstring>

#include "core/text.hpp"
#include "einfuse/error.hpp"

namespace einfuse::cuda {
namespace {

constexpr std::size_t kWordBytes = sizeof(std::int64_t);
/// The driver's limit of 32,764 bytes, in whole tensor maps.
constexpr std::size_t kParameterSlots = 255;

/// TMA moves bits, so only an element's size matters, unless it rounds to TF32.
abi::TensorMapType type_of(const TensorMapSpec& spec) {
  if (spec.round_to_tf32) return abi::TensorMapType::kTf32;
  switch (spec.element_bytes) {
    case 1:
      return abi::TensorMapType::kU8;
    case 2:
      return abi::TensorMapType::kU16;
    case 4:
      return abi::TensorMapType::kU32;
    case 8:
      return abi::TensorMapType::kU64;
    default:
      throw Error(concat("internal error: a tensor map has elements of ", spec.element_bytes, " bytes."));
  }
}

/// The driver numbers the sizes 0, `smallest`, twice that and four times that from 0 to 3.
template <class Code>
Code size_code(int bytes, int smallest) {
  return static_cast<Code>(std::bit_width(static_cast<unsigned>(bytes / smallest)));
}

std::int64_t word_of(Number number, DType type) {
  switch (type) {
    case DType::kF64:
      return std::bit_cast<std::int64_t>(number.real);
    case DType::kF32:
      return std::bit_cast<std::uint32_t>(static_cast<float>(number.real));
    case DType::kI32:
      return static_cast<std::uint32_t>(number.integer);
    case DType::kBool:
      return number.integer != 0 ? 1 : 0;
    default:
      return number.integer;
  }
}

}  // namespace

Launch::Launch(const Step& step, const Buffers& buffers, abi::Function function)
    : name_(step.name),
      function_(function),
      config_{.grid = {static_cast<unsigned>(step.blocks), 1, 1},
              .block = {static_cast<unsigned>(step.threads), 1, 1},
              .shared_bytes = static_cast<unsigned>(step.shared_bytes)},
      words_(step.words),
      scalars_(step.scalars) {
  const std::size_t parameter_bytes = step.tensor_maps.size() * sizeof(abi::TensorMap) + words_.size() * kWordBytes;
  if (parameter_bytes > kParameterSlots * sizeof(abi::TensorMap)) {
    throw ValueError(concat("kernel ", name_, " needs ", parameter_bytes, " bytes of parameters, but a GPU takes ",
                            kParameterSlots * sizeof(abi::TensorMap), ". Use fewer modes or epilogue inputs."));
  }
  if (step.blocks > INT_MAX) throw Error(concat("internal error: kernel ", name_, " has ", step.blocks, " blocks."));

  using Id = abi::LaunchAttribute::Id;
  if (step.cluster > 1) attributes_.push_back({Id::kClusterDimension, {static_cast<unsigned>(step.cluster), 1, 1}});
  if (step.dependent_launch) attributes_.push_back({Id::kProgrammaticStreamSerialization, {1}});
  tensor_maps_.reserve(step.tensor_maps.size());
  for (const TensorMapSpec& spec : step.tensor_maps) tensor_maps_.push_back(translated(spec, buffers));
  remembered_->maps.resize(tensor_maps_.size());
  pointers_.reserve(step.pointers.size());
  for (const auto& [word, address] : step.pointers) {
    pointers_.push_back({word, {buffers[address.buffer], address.byte_offset}});
  }
}

Launch::TensorMap Launch::translated(const TensorMapSpec& spec, const Buffers& buffers) {
  const std::size_t rank = spec.extents.size();
  if (rank > kLargestTensorMapRank || spec.box.size() != rank || spec.byte_strides.size() + 1 != rank) {
    throw Error(concat("internal error: a tensor map has ", rank, " extents, ", spec.byte_strides.size(),
                       " strides and a box of rank ", spec.box.size(), "."));
  }
  TensorMap map{.place = {buffers[spec.address.buffer], spec.address.byte_offset},
                .type = type_of(spec),
                .rank = static_cast<std::uint32_t>(rank),
                .swizzle = size_code<abi::Swizzle>(spec.swizzle_bytes, 32),
                .promotion = size_code<abi::L2Promotion>(spec.l2_promotion_bytes, 64)};
  std::ranges::copy(spec.extents, map.extents.begin());
  std::ranges::copy(spec.byte_strides, map.byte_strides.begin());
  std::ranges::copy(spec.box, map.box.begin());
  return map;
}

void Launch::encode(const Driver& calls, const TensorMap& map, void* address, abi::TensorMap* encoded) const {
  static constexpr std::array<std::uint32_t, kLargestTensorMapRank> kEveryElement{1, 1, 1, 1, 1};
  const abi::Result result = calls.tensor_map_encode(
      encoded, map.type, map.rank, address, map.extents.data(), map.byte_strides.data(), map.box.data(),
      kEveryElement.data(), abi::Interleave::kNone, map.swizzle, map.promotion, abi::OutOfBoundsFill::kZero);
  if (result == abi::kSuccess) return;
  const auto listed = [](const auto& values, std::size_t count) { return join(std::span(values).first(count), ", "); };
  throw_driver_error(result, concat("describing a tensor to kernel ", name_, " (extents ",
                                    listed(map.extents, map.rank), "; byte strides ",
                                    listed(map.byte_strides, map.rank - 1), "; box ", listed(map.box, map.rank), ")"));
}

void Launch::write_tensor_maps(const Driver& calls, const Arguments& arguments, abi::TensorMap* parameter) const {
  // A thread that finds another one here does not wait, and encodes every map itself.
  const std::unique_lock lock(remembered_->mutex, std::try_to_lock);
  for (std::size_t i = 0; i < tensor_maps_.size(); ++i) {
    void* const address = tensor_maps_[i].place.in(arguments);
    if (lock && remembered_->maps[i].address == address) {
      parameter[i].opaque = remembered_->maps[i].words;
      continue;
    }
    encode(calls, tensor_maps_[i], address, parameter + i);
    if (lock) remembered_->maps[i] = {address, parameter[i].opaque};
  }
}

void Launch::run(const Driver& calls, const Arguments& arguments) const {
  std::array<abi::TensorMap, kParameterSlots> parameter;  // The driver copies it before the launch returns.
  write_tensor_maps(calls, arguments, parameter.data());

  auto* words = reinterpret_cast<std::byte*>(parameter.data() + tensor_maps_.size());
  const auto set_word = [&](int word, auto value) { std::memcpy(words + word * kWordBytes, &value, kWordBytes); };
  std::ranges::copy(std::as_bytes(std::span(words_)), words);
  for (const auto& [word, place] : pointers_) set_word(word, reinterpret_cast<std::uintptr_t>(place.in(arguments)));
  for (const auto& [word, scalar, type] : scalars_) set_word(word, word_of(arguments.value_of(scalar), type));

  abi::LaunchConfig config = config_;
  config.stream = arguments.stream;
  config.attributes = attributes_.data();
  config.attribute_count = static_cast<unsigned>(attributes_.size());
  void* parameters = parameter.data();
  const abi::Result result = calls.launch(&config, function_, &parameters, nullptr);
  if (result != abi::kSuccess) throw_driver_error(result, concat("launching kernel ", name_));
}

}  // namespace einfuse::cuda
