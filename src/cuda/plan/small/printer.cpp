// Writes the Config of device/small/product.hpp.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/integers.hpp"
#include "core/quoting.hpp"
#include "cuda/codegen/epilogue_printer.hpp"
#include "cuda/plan/small/small.hpp"
#include "epilogue/expression.hpp"
#include "problem/rewrite.hpp"

namespace einfuse::cuda::small {
namespace {

Code digits_of(const std::vector<Code>& digits) { return Code("small::Digits<", joined_code(digits, ", "), ">"); }

class Printer {
 public:
  Printer(KernelBuilder& kernel, const Task& task, const Design& design)
      : kernel_(kernel), task_(task), design_(design), modes_(task.finish.rank()) {
    std::iota(modes_.begin(), modes_.end(), 0);
  }

  /// Declares the Config and the epilogue, and returns the kernel's entry.
  Code entry() {
    const ModeLists& modes = task_.modes;
    const ModeSet summed = epilogue::set_of(modes.k);
    Members config;
    config.integer("kThreads", design_.threads()).flag("kConjugatesA", task_.conjugates_a);
    config.type("A", operand("OperandA", kLeft, 0));
    config.type("B", operand("OperandB", kRight, stage_bytes_of(task_, design_, kLeft)));
    config.type("Sum", name_of(task_.tensors[kSums].type));
    config.type("Sums", fragment(kSums, {&modes.n, &modes.m, &modes.batch})).type("Results", walk(kSums));
    config.type("Tiles", cuts(~summed));
    config.type("Steps", cuts(summed));
    config.type("StepCount", design_.stages == 1 ? "Fixed<1>" : kernel_.word(tiles_in(task_, design_.sizes, summed)));
    config.integer("kStages", design_.stages);
    config.integer("kStageBytes", stage_bytes_of(task_, design_, kLeft) + stage_bytes_of(task_, design_, kRight));
    config.type("Threads", places(design_.lanes));
    config.integer("kBatches", design_.own_in(modes.batch)).integer("kRows", design_.own_in(modes.m));
    config.integer("kColumns", design_.own_in(modes.n)).integer("kDepth", design_.own_in(modes.k));
    declare_depth(config);
    declare_accesses(config);
    const Code epilogue = declare_epilogue(kernel_, finish(), modes_);
    return Code("small::Product<", kernel_.declare("Config", config), ", ", epilogue, ">::run");
  }

 private:
  [[nodiscard]] bool is_cut(int mode) const { return design_.sizes[mode] < task_.extent(mode); }
  [[nodiscard]] int lead() const { return runs_of(task_, design_, kSums).front().modes.front(); }

  /// The sums need no place in global memory, but must not seem to be constant along a chunk.
  [[nodiscard]] Problem finish() const {
    Problem finish = task_.finish;
    std::ranges::fill(finish.inputs.front().strides, 0);
    finish.inputs.front().strides[lead()] = 1;
    return finish;
  }

  Code operand(const Code& name, Role role, int offset) {
    const ModeLists& modes = task_.modes;
    Members members;
    members.type("Source", kernel_.tensor(task_.tensors[role], modes_)).type("Walk", walk(role));
    members.type("Fragment", fragment(role, {&modes.k, role == kLeft ? &modes.m : &modes.n, &modes.batch}));
    return kernel_.declare(name, members.integer("kOffset", offset));
  }

  [[nodiscard]] Code walk(Role role) const {
    Code code("small::Walk<", design_.staged[role].vector);
    for (const auto& [modes, length] : runs_of(task_, design_, role)) {
      const int last = modes.back();
      const bool may_end = length > 1 && is_cut(last);
      code.add(", small::Run<", modes.front(), ", ", length, ", ", design_.staged[role].strides[modes.front()], ", ",
               may_end ? last : -1, ", ", may_end ? length / design_.sizes[last] : 1, ">");
    }
    return code.add(">");
  }

  /// A thread's values are numbered along these lists of modes, the first fastest.
  [[nodiscard]] Code fragment(Role role, const std::array<const std::vector<int>*, 3>& lists) const {
    const Staged& staged = design_.staged[role];
    std::vector<Code> digits;
    int number_step = 1;
    int neighbour_step = 0;
    const auto add = [&](int size, int stride) {
      if (size > 1) digits.push_back(Code("small::Digit<", size, ", ", stride, ", ", number_step, ">"));
      number_step *= size;
    };
    for (const std::vector<int>* modes : lists) {
      for (const int mode : *modes) {
        const auto& [neighbours, threads, further] = design_.shares[mode];
        const int stride = staged.strides[mode];
        const int width = stride == 1 ? staged.width : 1;
        if (width > 1) neighbour_step = std::exchange(number_step, number_step * width);
        add(neighbours / width, stride * width);
        add(further, stride * neighbours * threads);
      }
    }
    return Code("small::Fragment<", task_.tensors[role].type, ", ", staged.width, ", ", neighbour_step, ", ",
                digits_of(digits), ">");
  }

  [[nodiscard]] Code places(const std::vector<Digit>& digits) const {
    std::vector<Code> codes;
    for (const auto& [mode, size, unit] : digits) {
      Code& code = codes.emplace_back("small::Digit<", size);
      for (const Staged& staged : design_.staged) code.add(", ", unit * staged.strides[mode]);
      code.add(">");
    }
    return digits_of(codes);
  }

  /// Neighbouring tiles read the same part of the largest array, or else its neighbouring parts.
  Code cuts(ModeSet modes) {
    const auto largest = static_cast<Role>(std::ranges::max_element(task_.bytes) - task_.bytes.begin());
    const Strides& strides = task_.tensors[largest].strides;
    std::vector<int> order = in_order_of(strides, modes & modes_of(task_.finish.extents));
    std::ranges::stable_partition(order, [&](int mode) { return strides[mode] == 0; });
    std::vector<Code> codes;
    for (const int mode : order) {
      if (!is_cut(mode)) continue;
      const Code count = kernel_.divisor(ceil_div(task_.extent(mode), design_.sizes[mode]));
      codes.push_back(Code("small::Cut<", mode, ", ", design_.sizes[mode], ", ", count, ", ",
                           kernel_.word(task_.extent(mode)), ">"));
    }
    return list_of(codes);
  }

  void declare_depth(Members& config) const {
    constexpr int kUnrolledTerms = 1024;
    const ModeLists& modes = task_.modes;
    int terms = design_.own_in(modes_) * (is_complex(task_.tensors[kSums].type) ? 4 : 1);
    std::vector<Digit> slices;
    std::vector<Digit> rounds;
    for (const int mode : in_order_of(task_.tensors[kLeft].strides, epilogue::set_of(modes.k))) {
      const int unit = design_.shares[mode].neighbours;
      const int count = design_.sizes[mode] / unit;
      int unrolled = std::clamp(kUnrolledTerms / terms, 1, count);
      while (count % unrolled != 0) --unrolled;
      terms *= unrolled;
      if (unrolled > 1) slices.push_back({mode, unrolled, unit});
      if (unrolled < count) rounds.push_back({mode, count / unrolled, unit * unrolled});
    }
    config.type("Slices", places(slices)).type("Rounds", places(rounds));
  }

  void declare_accesses(Members& config) const {
    constexpr int kMostInFlight = 4;
    const Problem& finish = task_.finish;
    const std::vector<Run> runs = runs_of(task_, design_, kSums);
    const int vector = design_.staged[kSums].vector;
    const auto way = [&](const Tensor& tensor) {
      return Code("map::Pieces<",
                  width_along(task_, runs, tensor, std::min(vector, kVectorBytes / size_of(tensor.type))), ">");
    };
    std::vector<Code> loads{Code("map::Pieces<", std::min(vector, kVectorBytes / task_.element_bytes(kSums)), ">")};
    std::vector<int> direct(finish.inputs.size() - 1);
    std::iota(direct.begin(), direct.end(), 1);
    int bytes = task_.element_bytes(kSums);
    for (const int slot : direct) {
      loads.push_back(way(finish.inputs[slot]));
      bytes += std::max(4, size_of(finish.inputs[slot].type));
    }
    std::vector<Code> stores;
    std::ranges::transform(finish.outputs, std::back_inserter(stores), way);
    constexpr int kBytesInFlight = 96;
    const int chunks = static_cast<int>(ceil_div(design_.size_in(task_.orders[kSums]) / vector, design_.threads()));
    const int most = std::min({chunks, kBytesInFlight / (bytes * vector), affordable_copies(finish.graph) / vector});
    const int last = runs.front().modes.back();
    config.integer("kVector", vector).integer("kLead", lead()).integer("kInFlight", std::clamp(most, 1, kMostInFlight));
    config.flag("kRagged", vector > 1 && is_cut(last) && runs.front().length / design_.sizes[last] % vector != 0);
    config.type("Loads", list_of(loads)).type("Stores", list_of(stores)).type("DirectInputs", ints_of(direct));
  }

  KernelBuilder& kernel_;
  const Task& task_;
  const Design& design_;
  std::vector<int> modes_;
};

std::string describe(const Task& task, const Choice& choice) {
  const Design& design = choice.design;
  const ModeLists& modes = task.modes;
  std::vector<std::string> sides;
  for (const std::vector<int>* list : {&modes.batch, &modes.m, &modes.n, &modes.k}) {
    std::vector<std::string> sizes;
    for (const int mode : *list) {
      if (design.sizes[mode] > 1) sizes.push_back(concat(task.finish.mode_names[mode], ":", design.sizes[mode]));
    }
    sides.push_back(sizes.empty() ? "1" : join(sizes, " "));
  }
  const auto bytes = [&](Role role) { return design.staged[role].vector * task.element_bytes(role); };
  return concat("product: small, tile (", join(sides, " | "), "), ", design.own_in(modes.batch), "x",
                design.own_in(modes.m), "x", design.own_in(modes.n), " for each of ", design.workers(), " threads, ",
                counted(design.stages, "stage"), ", copies of ", bytes(kLeft), " and ", bytes(kRight),
                " bytes, no tensor cores, estimated ", std::round(choice.seconds * 1e7) / 10, " us");
}

}  // namespace

Step print(const Task& task, const Choice& choice, const Gpu& gpu) {
  return KernelBuilder::build(gpu, [&](KernelBuilder& kernel) {
    return KernelBuilder::Launch{.name = "einfuse_small_product",
                                 .header = "small/product.hpp",
                                 .entry = Printer(kernel, task, choice.design).entry(),
                                 .description = describe(task, choice),
                                 .blocks = static_cast<std::int64_t>(choice.work.tiles),
                                 .threads = choice.design.threads(),
                                 .blocks_per_multiprocessor = static_cast<int>(choice.work.resident),
                                 .shared_bytes = shared_bytes_of(task, choice.design)};
  });
}

}  // namespace einfuse::cuda::small
