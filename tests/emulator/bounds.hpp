// The emulated GPU's allocations, and what the launches of a run may touch.
#pragma once

#include <memory>

#include "cuda/plan/search/planner.hpp"
#include "machine/global_memory.hpp"
#include "problem/executable.hpp"

namespace einfuse::emulator {

inline constexpr std::size_t kMemoryBytes = std::size_t{16} << 30;

/// Null if it does not fit. Memory is host memory, aligned to 256 bytes, and all but huge blocks start as 0xFF.
void* allocate(std::size_t bytes);
/// Returns whether `pointer` was an allocation.
bool release(void* pointer);
std::size_t allocated_bytes();

/// cuda::load, but each run confines its launches to the program's tensors and the steps' temporaries.
std::unique_ptr<Executable> load_confined(const Program& program, cuda::Steps steps, int device);

/// The bounds of the calling thread's run; outside one, every allocation.
std::shared_ptr<const GlobalMemory> current_bounds();

}  // namespace einfuse::emulator
