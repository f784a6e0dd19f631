// Times executables of one call on memory of its own.
#pragma once

#include <vector>

#include "cuda/driver/memory.hpp"
#include "cuda/driver/stream.hpp"
#include "einfuse/view.hpp"
#include "problem/executable.hpp"

namespace einfuse::cuda {

/// Runs rotate through copies of the inputs, so that L2 does not hold them, and write to scratch outputs.
class TestBed {
 public:
  /// The views are normalised, and in the order of the Program's pointers. Inputs are only read, and one with no
  /// address gets random values; an output's address counts only for its alignment.
  TestBed(int device, const std::vector<ConstView>& inputs, const std::vector<ConstView>& outputs,
          std::vector<Number> scalars, std::int64_t workspace_bytes);

  /// Returns the number by which `turn` knows the executable. A turn takes about so long, or one run of each copy.
  std::size_t enter(const Executable& executable, double turn_seconds = 1e-3);
  /// The seconds of one run, from a short series of them.
  [[nodiscard]] double turn(std::size_t entry) const;

 private:
  struct Series {
    CapturedGraph graph;
    std::size_t runs = 0;
    bool is_short = true;
  };

  void* place(const ConstView& view);
  [[nodiscard]] Series series_of(const Executable& executable, std::size_t passes) const;
  [[nodiscard]] double time(const Series& series) const;

  std::vector<DeviceMemory> memory_;
  DeviceMemory workspace_;
  std::vector<std::vector<void*>> pointer_sets_;
  std::vector<Number> scalars_;
  Stream stream_;
  std::vector<Series> entries_;
};

}  // namespace einfuse::cuda
