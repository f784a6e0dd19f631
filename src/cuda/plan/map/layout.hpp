// What the memory-source planners ask about tensors, and the declarations that their kernels share.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "cuda/codegen/kernel_builder.hpp"
#include "cuda/plan/context.hpp"

namespace einfuse::cuda::map {

/// Mode -1 stands for a mode of extent 1 that no tensor has.
inline std::int64_t extent_of(const Problem& problem, int mode) { return mode < 0 ? 1 : problem.extents[mode]; }
inline std::int64_t stride_of(const Tensor& tensor, int mode) { return mode < 0 ? 0 : tensor.strides[mode]; }

ModeSet all_modes(const Problem& problem);
/// The inputs, then the outputs.
std::vector<const Tensor*> tensors_of(const Problem& problem);

/// -1 for a tensor with no mode.
int fastest_mode(const Tensor& tensor);

/// How many elements along `mode`, a power of two up to `most`, the tensor allows in one aligned access.
int aligned_width(const Buffers& buffers, const Tensor& tensor, int mode, int most);

/// Kernels number the positions along an axis in 31 bits, the padding of chunks and tiles included. The option "map"
/// lowers that limit, so that small problems reach the code for huge ones.
constexpr std::int64_t kLongestAxis = std::int64_t{1} << 30;
std::int64_t longest_axis(const Context& context);

/// The two halves of a problem along the longest of these modes. The cut keeps vectors aligned where it can.
std::array<Problem, 2> halves(const Problem& problem, ModeSet modes);

/// An Axis of device/map/place.hpp over these modes, the kernel's from `first` on, in chunks along the first of them.
Code declare_axis(KernelBuilder& kernel, const Problem& problem, std::span<const int> modes, int first, int chunk);
std::int64_t axis_length(const Problem& problem, std::span<const int> modes, int chunk);

/// The way of device/map/access.hpp in which chunks are read or written as aligned pieces of so many elements.
Code pieces_of(int width);

/// The problem's epilogue, in which a plain copy does not pass through a computing type.
Code declare_map_epilogue(KernelBuilder& kernel, Problem problem, const Buffers& buffers, std::span<const int> modes);

/// "24x72": the extents, the last mode first.
std::string shape_of(const Problem& problem, std::span<const int> modes);

}  // namespace einfuse::cuda::map
