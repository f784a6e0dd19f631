// Counts the work of a product kernel.
#pragma once

#include "cuda/plan/kernel/spec.hpp"
#include "cuda/types/work.hpp"

namespace einfuse::cuda {

/// It follows a spec that is fitted to one tiling after another, and counts again only what has changed.
class Counter {
 public:
  Counter(const Arrangement& arrangement, const KernelSpec& spec, const Gpu& gpu);

  /// Of the spec as it is now.
  const ProductWork& count();

 private:
  [[nodiscard]] Transfer transfer_of(const Tensor& tensor, const Axis& line, const Box& first, const Box& second) const;
  void count_box(Side side);
  void count_tile();
  void count_schedule();
  void count_readers(Side side);

  const Arrangement& arrangement_;
  const Problem& problem_;
  const KernelSpec& spec_;
  const Tiling& tiling_;
  const Schedule& schedule_;
  const Gpu& gpu_;
  ProductWork work_;
  int width_ = 0;            ///< Of the tile that was last counted.
  double output_bytes_ = 0;  ///< With no split.
  double runs_per_byte_ = 0;
};

StepWork step_of(const Arrangement& arrangement, const Tiling& tiling, Unit unit, const Gpu& gpu);

/// All the arithmetic of a multiprocessor as one step, if the product were spread evenly in the widest tiles.
StepWork even_share_of(double operations, Unit unit, DType operand_type, const Gpu& gpu);

/// See ProductWork.
double operations_of(const Problem& problem);

/// The multiply-adds that one multiprocessor can do in a clock, by the data sheet.
double terms_per_clock(Unit unit, DType operand_type, const Gpu& gpu);

}  // namespace einfuse::cuda
