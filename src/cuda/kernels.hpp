// The kernels that are loaded on each GPU. None is ever unloaded, since a CUDA graph may hold it.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "cuda/driver/context.hpp"
#include "cuda/jit/kernel.hpp"
#include "cuda/types/step.hpp"

namespace einfuse::cuda {

inline KernelSource source_of(const Step& step) { return {step.name, step.source, step.architecture}; }

/// Each step's function, allowed its shared memory. Those that are new compile in parallel. A stream capture may be
/// under way.
std::vector<abi::Function> load_kernels(const PrimaryContext& context, std::span<const Step> steps);

/// Loads the new kernels of several plans, in parallel. If one of them must be compiled, those of the plans that
/// `likely_next` gives join them; a failure of these is left for whoever needs them.
void load_together(const PrimaryContext& context, std::span<const Steps> plans,
                   const std::function<std::vector<Steps>()>& likely_next);

}  // namespace einfuse::cuda
