#include "cpu/routing.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/text.hpp"
#include "cpu/walk.hpp"
#include "einfuse/error.hpp"

namespace einfuse::cpu {

void check(const Requirement& requirement, const Buffers& buffers, const Arguments& arguments) {
  const ConstView& view = requirement.view;
  const Integers integers({.buffer = requirement.buffer, .type = view.type}, buffers, arguments);
  Modes order(view.extents.size());
  std::iota(order.rbegin(), order.rend(), 0);
  Strides dense;
  set_dense(dense, view.extents, order);
  std::int64_t previous = 0;
  Walk(view.extents, order, kAllModes, dense, view.strides).for_each([&](std::int64_t position, std::int64_t offset) {
    const std::int64_t value = integers[offset];
    if (!requirement.are_ends && (value < -1 || value >= requirement.limit)) {
      throw ValueError(concat(requirement.name, " has the index ", value, " at element ", position,
                              ". An index must be from 0 to under ", requirement.limit, ", or -1 to select nothing."));
    }
    if (requirement.are_ends && (value < previous || value > requirement.limit)) {
      throw ValueError(concat("end ", position, " of ", requirement.name, " is ", value, ". It must be from ", previous,
                              " to ", requirement.limit, ": ends do not decrease, and do not pass the rows."));
    }
    previous = value;
  });
}

void sort(const Sorting& sorting, const Buffers& buffers, const Arguments& arguments) {
  const Integers keys(sorting.keys, buffers, arguments);
  const auto key_at = [&](std::int64_t position) {
    const std::int64_t key = keys[position * sorting.step];
    return key >= 0 && key < sorting.count ? key : sorting.count;
  };
  const auto result = [&](const Tensor& tensor) {
    return reinterpret_cast<std::int32_t*>(arguments.address_of(buffers[tensor.buffer])) + tensor.offset;
  };
  std::vector<std::int32_t> starts(sorting.count + 1);
  for (std::int64_t position = 0; position < sorting.length; ++position) ++starts[key_at(position)];
  std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), 0);
  for (std::int32_t position = 0; position < sorting.length; ++position) {
    const std::int64_t key = key_at(position);
    const std::int32_t place = starts[key]++;
    result(sorting.order)[place] = position;
    if (sorting.places) result(*sorting.places)[position] = key < sorting.count ? place : -1;
    if (sorting.quotients) result(*sorting.quotients)[place] = static_cast<std::int32_t>(position / sorting.divisor);
  }
  std::copy_n(starts.begin(), sorting.count, result(sorting.ends));
}

}  // namespace einfuse::cpu
