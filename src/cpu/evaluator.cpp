#include "cpu/evaluator.hpp"

#include <algorithm>
#include <cstring>

#include "core/integers.hpp"
#include "cpu/walk.hpp"

namespace einfuse::cpu {
namespace {

using Kind = Instruction::Kind;

/// Numbers, indices and statistics enter a sweep as f64 or i64.
constexpr std::int64_t kWidest = 8;

void put(std::byte* array, std::int64_t position, DType type, const Number& number) {
  const void* value = type == DType::kF64 ? static_cast<const void*>(&number.real) : &number.integer;
  std::memcpy(array + position * kWidest, value, kWidest);
}

template <class T>
T get(const std::byte* array, std::int64_t position) {
  T value;
  std::memcpy(&value, array + position * kWidest, kWidest);
  return value;
}

int most_places(const Epilogue& epilogue) {
  int places = 0;
  for (const Sweep& sweep : epilogue.sweeps) places = std::max(places, sweep.places);
  return places;
}

}  // namespace

Evaluator::Evaluator(const Step& step, const Buffers& buffers, const Arguments& arguments)
    : step_(step),
      buffers_(buffers),
      arguments_(arguments),
      place_bytes_(round_up(volume(step.tiling.strips.shape()) * kWidest, Scratch::kAlignment)),
      places_(place_bytes_ * most_places(step.epilogue)) {}

void Evaluator::run(const Work& work) {
  work_ = work;
  const std::vector<Instruction>& instructions = work.sweep->instructions;
  values_.resize(instructions.size());
  if (work.sums != nullptr) set_dense(sum_strides_, work.block->sizes, step_.product->sums_order);
  region_ = *work.block;
  for (const int mode : step_.space.order) {
    if (!contains(work.sweep->modes, mode)) region_.sizes[mode] = 1;
  }
  const std::int64_t strips = step_.tiling.strips.count(region_.sizes);
  for (std::int64_t strip = 0; strip < strips; ++strip) {
    step_.tiling.strips.locate(region_, strip, strip_);
    for (std::size_t i = 0; i < instructions.size(); ++i) {
      values_[i] = execute(instructions[i], places_.data() + instructions[i].place * place_bytes_);
    }
  }
}

const std::byte* Evaluator::execute(const Instruction& instruction, std::byte* place) {
  const auto size = [&](ModeSet modes) { return volume(strip_.sizes, modes); };
  switch (instruction.kind) {
    case Kind::kAccumulator: {
      const std::byte* first = work_.sums + instruction.slot * step_.product->accumulator_bytes +
                               offset_in(*work_.block, sum_strides_) * size_of(instruction.type);
      return gather(instruction, first, sum_strides_, place, true);
    }
    case Kind::kInput: {
      const Tensor& input = step_.problem.inputs[instruction.slot];
      // One store may overwrite an input that the next store copies.
      return gather(instruction, address_in(input), input.strides, place, work_.sweep->stores < 2);
    }
    case Kind::kBroadcast: {
      const ModeSet narrow = work_.sweep->instructions[instruction.arguments[0]].modes;
      set_dense(narrow_strides_, strip_.sizes, step_.space.order, narrow);
      return gather(instruction, argument(instruction, 0), narrow_strides_, place, false);
    }
    case Kind::kScalar:
      put(place, 0, instruction.type, arguments_.value_of(step_.problem.scalars[instruction.slot]));
      break;
    case Kind::kConstant:
      put(place, 0, instruction.type, instruction.constant);
      break;
    case Kind::kCount:
      put(place, 0, instruction.type, {.integer = size(instruction.reduced)});
      break;
    case Kind::kIndex:
      fill_index(instruction, place);
      break;
    case Kind::kStatistic:
      load_statistic(instruction, place);
      break;
    case Kind::kPointwise:
      if (instruction.store >= 0) place = destination(work_.sweep->instructions[instruction.store], place);
      instruction.pointwise(place, argument(instruction, 0), argument(instruction, 1), argument(instruction, 2),
                            size(instruction.modes));
      break;
    case Kind::kReduce:
      instruction.reduction(place, argument(instruction, 0), size(instruction.modes & ~instruction.inner),
                            size(instruction.reduced), size(instruction.inner));
      break;
    case Kind::kMerge:
      merge_statistic(instruction);
      break;
    case Kind::kOffer:
      offer_elements(instruction);
      break;
    case Kind::kStore:
      store(instruction);
      break;
  }
  return place;
}

const std::byte* Evaluator::gather(const Instruction& instruction, const std::byte* first, const Strides& strides,
                                   std::byte* place, bool may_borrow) {
  Walk walk(strip_.sizes, step_.space.order, instruction.modes, dense(instruction.modes), strides);
  if (may_borrow && walk.is_contiguous()) return first;
  walk.copy(place, first, size_of(instruction.type));
  return place;
}

void Evaluator::fill_index(const Instruction& instruction, std::byte* place) {
  const Strides& strides = step_.problem.indices[instruction.slot];
  const std::int64_t first = offset_of(strip_.origin, strides);
  Walk(strip_.sizes, step_.space.order, instruction.modes, dense(instruction.modes), strides)
      .for_each([&](std::int64_t position, std::int64_t offset) {
        const std::int64_t index = first + offset;
        put(place, position, instruction.type, {.real = static_cast<double>(index), .integer = index});
      });
}

void Evaluator::load_statistic(const Instruction& instruction, std::byte* place) {
  const Strides& strides = step_.statistic_strides[instruction.slot];
  const Statistic* first =
      work_.finished + step_.statistic_offsets[instruction.slot] + offset_in(*work_.panel, strides);
  Walk(strip_.sizes, step_.space.order, instruction.modes, dense(instruction.modes), strides)
      .for_each([&](std::int64_t position, std::int64_t offset) {
        put(place, position, instruction.type, {.real = first[offset].real, .integer = first[offset].integer});
      });
}

void Evaluator::merge_statistic(const Instruction& instruction) {
  // Along the modes that a value lacks, only the first strip counts.
  if (!agree(strip_.origin, work_.panel->origin, ~(instruction.modes | instruction.reduced))) return;
  const Strides& strides = step_.statistic_strides[instruction.slot];
  Statistic* first = work_.running + step_.statistic_offsets[instruction.slot] + offset_in(*work_.panel, strides);
  const Node& reduction = step_.epilogue.merged[instruction.slot];
  const std::byte* values = argument(instruction, 0);
  const std::byte* seconds = argument(instruction, 1);
  Statistic part{.count = volume(strip_.sizes, instruction.reduced)};
  Walk(strip_.sizes, step_.space.order, instruction.modes, strides, dense(instruction.modes))
      .for_each([&](std::int64_t offset, std::int64_t position) {
        if (instruction.type == DType::kF64) {
          part.real = get<double>(values, position);
        } else {
          part.integer = get<std::int64_t>(values, position);
        }
        if (seconds != nullptr) part.second = get<double>(seconds, position);
        merge(reduction, first[offset], part);
      });
}

void Evaluator::offer_elements(const Instruction& instruction) {
  if (!agree(strip_.origin, work_.panel->origin, ~instruction.modes)) return;
  const Strides& strides = step_.statistic_strides[instruction.slot];
  Statistic* first = work_.running + step_.statistic_offsets[instruction.slot] + offset_in(*work_.panel, strides);
  const Node& selection = step_.epilogue.merged[instruction.slot];
  const int along = first_mode(instruction.reduced);
  const Strides& layout = dense(instruction.modes);
  Walk(strip_.sizes, step_.space.order, selection.modes, strides, layout)
      .for_each([&](std::int64_t offset, std::int64_t position) {
        for (std::int64_t i = 0; i < strip_.sizes[along]; ++i) {
          const std::byte* element = argument(instruction, 0) + (position + i * layout[along]) * kWidest;
          offer(selection, first[offset], element, strip_.origin[along] + i);
        }
      });
}

/// Where a store's value is best computed: in the output if the strip is contiguous there, else in `place`.
std::byte* Evaluator::destination(const Instruction& instruction, std::byte* place) {
  const Tensor& output = step_.problem.outputs[instruction.slot];
  const Walk walk(strip_.sizes, step_.space.order, instruction.modes, output.strides, dense(instruction.modes));
  const bool is_stored = agree(strip_.origin, step_.space.whole.origin, ~instruction.modes);
  return is_stored && walk.is_contiguous() ? address_in(output) : place;
}

void Evaluator::store(const Instruction& instruction) {
  if (!agree(strip_.origin, step_.space.whole.origin, ~instruction.modes)) return;
  const Tensor& output = step_.problem.outputs[instruction.slot];
  std::byte* first = address_in(output);
  const std::byte* value = argument(instruction, 0);
  if (value == first) return;
  Walk(strip_.sizes, step_.space.order, instruction.modes, output.strides, dense(instruction.modes))
      .copy(first, value, size_of(output.type));
}

const Strides& Evaluator::dense(ModeSet modes) {
  set_dense(dense_, strip_.sizes, step_.space.order, modes);
  return dense_;
}

const std::byte* Evaluator::argument(const Instruction& instruction, int position) const {
  return instruction.arguments[position] >= 0 ? values_[instruction.arguments[position]] : nullptr;
}

std::byte* Evaluator::address_in(const Tensor& tensor) const {
  return arguments_.address_of(buffers_[tensor.buffer]) +
         (tensor.offset + offset_of(strip_.origin, tensor.strides)) * size_of(tensor.type);
}

std::int64_t Evaluator::offset_in(const Box& box, const Strides& strides) const {
  return offset_of(strip_.origin, strides) - offset_of(box.origin, strides);
}

}  // namespace einfuse::cpu
