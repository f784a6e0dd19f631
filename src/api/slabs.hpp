// Runs an einsum whose first result is too large to keep, one slab of a mode at a time.
#pragma once

#include <functional>
#include <vector>

#include "api/routine.hpp"

namespace einfuse::api {

/// How many positions of a mode with this extent make a slab, where each has so many elements.
std::int64_t slab_width(std::int64_t extent, std::int64_t elements_each, std::int64_t slab_elements);

/// Writes the steps that use one slab of the first result, which starts at position `first`.
using SlabConsumer = std::function<void(const Part& slab, std::int64_t first)>;

/// The first result has all output modes and this type, and `outputs` take the others. False, with nothing written, if
/// the epilogue cannot be cut along `mode`.
bool write_in_slabs(RoutineWriter& writer, const PartEinsum& einsum, DType type, const std::vector<Part>& outputs,
                    int mode, std::int64_t width, const SlabConsumer& consume);

/// The part of an array, whose dimensions have these modes, that a slab reads.
Part slab_of(Part array, const std::vector<int>& dimensions, int mode, std::int64_t first, std::int64_t count);

}  // namespace einfuse::api
