// Counts the work of a kernel or a pass.
#pragma once

#include "cuda/plan/kernel/spec.hpp"
#include "cuda/types/work.hpp"

namespace einfuse::cuda {

ProductWork work_of(const Arrangement& arrangement, const KernelSpec& spec, const Gpu& gpu);

/// Of the memory-source kernels, which can compute a product too.
PassWork work_of(const Problem& problem);

/// The pass that ends a detour, when K is split so many ways. `whole` is its work with no split.
PassWork with_splits(PassWork whole, const Arrangement& arrangement, int splits);

/// The multiply-adds that one multiprocessor can do in a clock, by the data sheet.
double terms_per_clock(Unit unit, DType operand_type, const Gpu& gpu);

StepWork step_of(const Arrangement& arrangement, const Tiling& tiling, Unit unit, const Gpu& gpu);

/// All the arithmetic of a multiprocessor as one step, if the product were spread evenly in the widest tiles.
StepWork even_share_of(double operations, Unit unit, DType operand_type, const Gpu& gpu);

/// See ProductWork.
double operations_of(const Problem& problem);

}  // namespace einfuse::cuda
