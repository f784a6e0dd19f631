// Runs a Program's steps: shares out their panels and blocks among the threads.
#include "cpu/backend.hpp"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>
#include <variant>

#include "core/stack.hpp"
#include "core/text.hpp"
#include "cpu/blas.hpp"
#include "cpu/evaluator.hpp"
#include "cpu/rewrite.hpp"
#include "cpu/routing.hpp"
#include "cpu/threads.hpp"
#include "cpu/walk.hpp"

namespace einfuse::cpu {
namespace {

/// One run of one step.
class Run {
 public:
  Run(const Step& step, const Buffers& buffers, const Arguments& arguments, int threads)
      : step_(step),
        tiling_(step.tiling),
        whole_(step.space.whole),
        buffers_(buffers),
        arguments_(arguments),
        threads_(std::min(threads, step.useful_threads)),
        block_bytes_(step.product ? step.product->block_bytes : 0),
        slices_(step.product ? step.product->slices : 1),
        sliced_sums_(slices_ > 1 ? tiling_.blocks.count(whole_.sizes) * slices_ * block_bytes_ : 0) {}

  void finish() const {
    if (slices_ > 1) multiply_slices();
    share(tiling_.panels.count(whole_.sizes), step_.groups == 1 ? threads_ : 1, [&](Tasks& tasks) {
      Worker worker(*this);
      Panel panel(*this);
      while (const std::optional<std::int64_t> task = tasks.next()) {
        tiling_.panels.locate(whole_, *task, panel.box);
        finish_panel(worker, panel);
      }
    });
  }

 private:
  struct Worker {
    explicit Worker(const Run& run)
        : evaluator(run.step_, run.buffers_, run.arguments_), sums(run.tiling_.keeps_sums ? 0 : run.block_bytes_) {
      if (run.step_.product && run.slices_ == 1) multiplier.emplace(*run.step_.product, run.buffers_, run.arguments_);
    }

    Evaluator evaluator;
    std::optional<Multiplier> multiplier;
    Scratch sums;
    Box block;
  };

  struct Panel {
    explicit Panel(const Run& run)
        : has_sums(run.tiling_.keeps_sums ? run.tiling_.blocks.count(run.tiling_.panels.shape()) : 0),
          sums(std::ssize(has_sums) * run.block_bytes_) {}

    Box box;
    std::vector<Statistic> statistics;   ///< Group after group. Finished ones are in the first.
    std::vector<std::uint8_t> has_sums;  ///< Per block.
    Scratch sums;
  };

  void multiply_slices() const {
    share(tiling_.blocks.count(whole_.sizes) * slices_, threads_, [&](Tasks& tasks) {
      Multiplier multiplier(*step_.product, buffers_, arguments_);
      Box block;
      while (const std::optional<std::int64_t> task = tasks.next()) {
        tiling_.blocks.locate(whole_, *task / slices_, block);
        std::byte* sums = sliced_sums_.data() + *task * block_bytes_;
        // The slices are added whole, the gaps between accumulators too.
        std::memset(sums, 0, block_bytes_);
        multiplier.multiply(block, *task % slices_, sums);
      }
    });
  }

  const std::byte* sums_of(Worker& worker, Panel& panel, std::int64_t block) const {
    std::byte* sums = worker.sums.data();
    if (tiling_.keeps_sums) {
      sums = panel.sums.data() + block * block_bytes_;
      if (std::exchange(panel.has_sums[block], 1) != 0) return sums;
    }
    if (worker.multiplier) {
      worker.multiplier->multiply(worker.block, 0, sums);
    } else {
      const DType type = step_.product->sum_type;
      const std::int64_t first = tiling_.blocks.number_of(whole_, worker.block) * slices_;
      reduction_loop(Op::kAdd, type)(sums, sliced_sums_.data() + first * block_bytes_, 1, slices_,
                                     block_bytes_ / size_of(type));
    }
    return sums;
  }

  void sweep_group(Worker& worker, Panel& panel, const Sweep& sweep, std::int64_t group) const {
    const std::int64_t units = tiling_.blocks.count(panel.box.sizes) / step_.blocks_together;
    const auto first_of = [&](std::int64_t number) { return units * number / step_.groups * step_.blocks_together; };
    for (std::int64_t block = first_of(group); block < first_of(group + 1); ++block) {
      poll_for_stop();
      tiling_.blocks.locate(panel.box, block, worker.block);
      if (!agree(worker.block.origin, panel.box.origin, ~sweep.modes)) continue;
      worker.evaluator.run({.sweep = &sweep,
                            .panel = &panel.box,
                            .block = &worker.block,
                            .sums = sweep.reads_sums ? sums_of(worker, panel, block) : nullptr,
                            .finished = panel.statistics.data(),
                            .running = panel.statistics.data() + group * step_.statistic_count});
    }
  }

  void merge_groups(Panel& panel, int slot) const {
    const Node& reduction = step_.epilogue.merged[slot];
    const std::int64_t count = volume(tiling_.panels.shape(), reduction.modes);
    Statistic* totals = panel.statistics.data() + step_.statistic_offsets[slot];
    for (std::int64_t group = 1; group < step_.groups; ++group) {
      for (std::int64_t i = 0; i < count; ++i) merge(reduction, totals[i], totals[group * step_.statistic_count + i]);
    }
  }

  void store_ranks(Panel& panel, const Selection& selection) const {
    const Node& node = step_.epilogue.merged[selection.slot];
    if (!agree(panel.box.origin, whole_.origin, ~node.modes)) return;
    const auto address_in = [&](const Tensor& tensor, std::int64_t row) {
      const std::int64_t offset = tensor.offset + offset_of(panel.box.origin, tensor.strides) + row;
      return arguments_.address_of(buffers_[tensor.buffer]) + offset * size_of(tensor.type);
    };
    Statistic* totals = panel.statistics.data() + step_.statistic_offsets[selection.slot];
    // The values and the positions have the same strides.
    Walk(panel.box.sizes, step_.space.order, node.modes, step_.statistic_strides[selection.slot],
         selection.values.strides)
        .for_each([&](std::int64_t total, std::int64_t row) {
          write_ranks(node, totals[total], address_in(selection.values, row), address_in(selection.positions, row));
        });
  }

  void finish_panel(Worker& worker, Panel& panel) const {
    panel.statistics.assign(step_.groups * step_.statistic_count, Statistic{});
    std::ranges::fill(panel.has_sums, 0);
    for (const Sweep& sweep : step_.epilogue.sweeps) {
      if (step_.groups == 1) {
        sweep_group(worker, panel, sweep, 0);
        continue;
      }
      share(step_.groups, (sweep.modes & step_.space.reduced) != 0 ? threads_ : 1, [&](Tasks& tasks) {
        Worker member(*this);
        while (const std::optional<std::int64_t> group = tasks.next()) sweep_group(member, panel, sweep, *group);
      });
      for (const int slot : sweep.merges) merge_groups(panel, slot);
    }
    for (const Selection& selection : step_.epilogue.selections) store_ranks(panel, selection);
  }

  const Step& step_;
  const Tiling& tiling_;
  const Box& whole_;
  const Buffers& buffers_;
  const Arguments& arguments_;
  int threads_;
  std::int64_t block_bytes_;
  std::int64_t slices_;
  Scratch sliced_sums_;  ///< Block after block, each with its slices in order.
};

class CpuExecutable final : public Executable {
 public:
  explicit CpuExecutable(Program program)
      : buffers_(std::move(program.buffers)), requirements_(std::move(program.requirements)) {
    for (Problem& problem : program.problems) {
      if (problem.sorting) {
        steps_.emplace_back(std::move(*problem.sorting));
      } else {
        steps_.emplace_back(std::in_place_type<Step>, std::move(problem));
      }
    }
  }

  [[nodiscard]] std::int64_t workspace_bytes() const override { return buffers_.workspace_bytes(); }

  [[nodiscard]] std::string explain() const override {
    std::string text;
    for (const auto& each : steps_) {
      const Sorting* sorting = std::get_if<Sorting>(&each);
      text += sorting != nullptr ? concat("cpu sort of ", sorting->length, " indices\n")
                                 : concat(std::get<Step>(each).explain(), "\n");
    }
    return text;
  }

  void run(const Arguments& arguments) const override {
    const int threads = thread_limit();
    for (const Requirement& requirement : requirements_) check(requirement, buffers_, arguments);
    for (const auto& each : steps_) {
      if (const Sorting* sorting = std::get_if<Sorting>(&each)) {
        sort(*sorting, buffers_, arguments);
        continue;
      }
      const Step& step = std::get<Step>(each);
      std::optional<SerialBlas> serial;
      if (step.product) serial.emplace();
      Run(step, buffers_, arguments, threads).finish();
    }
  }

 private:
  Buffers buffers_;
  std::vector<Requirement> requirements_;
  std::vector<std::variant<Sorting, Step>> steps_;
};

}  // namespace

std::unique_ptr<Executable> prepare(Program program) {
  return with_ample_stack([&] { return std::make_unique<CpuExecutable>(without_special_cases(std::move(program))); });
}

}  // namespace einfuse::cpu
