// The rules of the Hopper product kernel, device/sm90.
#pragma once

#include "cuda/plan/product/family.hpp"

namespace einfuse::cuda::sm90 {

const Family& family();

constexpr int kProducerThreads = 128;
inline bool gathers(const Readings& readings) { return readings.a.gather + readings.b.gather > 0; }

/// The most blocks that share a tile's K range. One kernel serves each count.
constexpr int kMostDepthParts = 4;

/// See Method in device/sm90/multiply.hpp.
enum class Method : std::uint8_t { kDirect, kPromoted, kFromRegisters };
Method method_of(const Arrangement& arrangement, const Readings& readings);

/// A's copies or those of one accumulator's share of B.
std::optional<TmaPlan> plan_operand(const Arrangement& arrangement, const Design& design, bool is_a, int accumulator);

// The family's methods of these names.
std::vector<Config> shapes(const Arrangement& arrangement, const Readings& readings, const Context& context);
double least_seconds(const Arrangement& arrangement, const Config& config, const Gpu& gpu);
double seconds(const Arrangement& arrangement, const Design& design, const Gpu& gpu);
KernelBuilder::Launch print_main_loop(const Choice& choice, Printing& printing);

}  // namespace einfuse::cuda::sm90
