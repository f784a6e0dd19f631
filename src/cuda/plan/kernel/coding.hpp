// How a product kernel takes coded operands: the plans of device/tile/decoder.hpp and scales.hpp.
#pragma once

#include <optional>

#include "cuda/plan/kernel/family.hpp"

namespace einfuse::cuda {

/// Whether some route lets a kernel read the problem's codings.
bool has_kernel_form(const Problem& problem);

/// `widest` is the tiling at its capacity. The plan has no offset yet. `batch` is how many registers a thread may
/// fill with entries on their way.
std::optional<ScalePlan> plan_scales(const Arrangement& arrangement, Side side, const Tiling& widest, int batch);

/// Lets one load take the scales of four steps, where those of both operands allow it and so many threads can hold
/// them. A load for each step would take a tenth of the bandwidth of shared memory.
void load_several_steps(const Arrangement& arrangement, KernelSpec& spec, int threads);

/// Whether B's scales may differ between any two of a tile's columns.
bool scales_each_column(const Arrangement& arrangement);

/// The columns that share one of B's entries in tiles of this width, which may be more than the layout has planned for.
int scale_unit_of(const Arrangement& arrangement, const KernelSpec& spec);

/// Adds `Format`, `kPacking` and `Scales` to the operand's declaration.
void declare_coding(const Choice& choice, Side side, Printing& printing);

/// Its share of the explanation: nothing, or a phrase with a comma before it.
std::string describe_coding(const KernelSpec& spec);

}  // namespace einfuse::cuda
