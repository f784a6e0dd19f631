// Runs a sweep's instructions over the strips of a block.
#pragma once

#include <vector>

#include "cpu/scratch.hpp"
#include "cpu/statistic.hpp"
#include "cpu/step.hpp"

namespace einfuse::cpu {

/// One thread's values.
class Evaluator {
 public:
  Evaluator(const Step& step, const Buffers& buffers, const Arguments& arguments);

  struct Work {
    const Sweep* sweep;
    const Box* panel;
    const Box* block;
    const std::byte* sums;
    const Statistic* finished;  ///< The panel's statistics from earlier sweeps.
    Statistic* running;
  };
  void run(const Work& work);

 private:
  /// Returns the value, which is in `place` unless it can be read where it lies.
  const std::byte* execute(const Instruction& instruction, std::byte* place);
  const std::byte* gather(const Instruction& instruction, const std::byte* first, const Strides& strides,
                          std::byte* place, bool may_borrow);
  void fill_index(const Instruction& instruction, std::byte* place);
  void load_statistic(const Instruction& instruction, std::byte* place);
  void merge_statistic(const Instruction& instruction);
  void offer_elements(const Instruction& instruction);
  std::byte* destination(const Instruction& instruction, std::byte* place);
  void store(const Instruction& instruction);

  /// The strides of a value over these modes; valid until the next call.
  const Strides& dense(ModeSet modes);
  [[nodiscard]] const std::byte* argument(const Instruction& instruction, int position) const;
  [[nodiscard]] std::byte* address_in(const Tensor& tensor) const;
  [[nodiscard]] std::int64_t offset_in(const Box& box, const Strides& strides) const;

  const Step& step_;
  const Buffers& buffers_;
  const Arguments& arguments_;
  std::int64_t place_bytes_;
  Scratch places_;
  std::vector<const std::byte*> values_;
  Work work_{};
  Box region_, strip_;
  Strides dense_, sum_strides_, narrow_strides_;
};

}  // namespace einfuse::cpu
