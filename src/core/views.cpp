#include "core/views.hpp"

#include <algorithm>

#include "core/limits.hpp"
#include "core/quoting.hpp"
#include "core/text.hpp"
#include "core/types.hpp"
#include "einfuse/error.hpp"

namespace einfuse {
namespace {

void check_fields(const ConstView& view, std::string_view name) {
  if (view.type > DType::kC128) throw TypeError(concat(name, " has no valid element type."));
  if (view.extents.size() > limits::kDimensions) {
    throw ValueError(
        concat(name, " has ", view.extents.size(), " dimensions; the limit is ", limits::kDimensions, "."));
  }
  if (std::ranges::any_of(view.extents, [](std::int64_t extent) { return extent < 0; })) {
    throw ValueError(concat(name, " has a negative extent: ", shape_text(view.extents), "."));
  }
  if (!view.strides.empty() && view.strides.size() != view.extents.size()) {
    throw ValueError(concat(name, " has ", counted(view.extents.size(), "extent"), " but ",
                            counted(view.strides.size(), "stride"), ". Give one each, or none for a dense array."));
  }
  if (view.device.index < 0) throw ValueError(concat(name, " has the negative device index ", view.device.index, "."));
  const int alignment = size_of(real_part_of(view.type));
  if (!is_empty(view.extents) && alignment_class(view.data) < alignment) {
    throw ValueError(concat("the address of ", name, " is not a multiple of ", alignment, " bytes, as ", view.type,
                            " needs. Copy it to aligned memory."));
  }
}

void check_reach(const ConstView& view, std::string_view name) {
  std::int64_t room = limits::kBytes / size_of(view.type);
  for (std::size_t dimension = 0; dimension < view.extents.size(); ++dimension) {
    const std::int64_t stride = view.strides[dimension];
    if (stride == 0) continue;
    const std::int64_t steps = view.extents[dimension] - 1;
    if (stride > room / steps || stride < -room / steps) {
      throw ValueError(concat(name, " (", shape_text(view.extents), ") is too large: its strides (",
                              join(view.strides, ", "), ") reach over more than 2^56 bytes."));
    }
    room -= steps * std::abs(stride);
  }
}

}  // namespace

std::int64_t checked_count(std::span<const std::int64_t> extents, int element_bytes, std::string_view what) {
  std::int64_t count = 1;
  for (const std::int64_t extent : extents) {
    if (extent > limits::kBytes / element_bytes / count) {
      throw ValueError(
          concat(what, " (", shape_text(extents), ") is too large: its size overflows the limit of 2^56."));
    }
    count *= std::max<std::int64_t>(extent, 1);
  }
  return count;
}

bool is_empty(std::span<const std::int64_t> extents) { return std::ranges::find(extents, 0) != extents.end(); }

ConstView normalized(ConstView view, std::string_view name) {
  check_fields(view, name);
  std::int64_t dense_stride = checked_count(view.extents, size_of(view.type), name);
  const bool dense = view.strides.empty();
  const bool empty = is_empty(view.extents);
  view.strides.resize(view.extents.size());
  for (std::size_t dimension = 0; dimension < view.extents.size(); ++dimension) {
    if (empty || view.extents[dimension] == 1) {
      view.strides[dimension] = 0;
    } else if (dense) {
      dense_stride /= view.extents[dimension];
      view.strides[dimension] = dense_stride;
    }
  }
  check_reach(view, name);
  if (empty) view.data = nullptr;
  view.conjugated = view.conjugated && is_complex(view.type);
  if (view.device.kind == Device::Kind::kCpu) view.device.index = 0;
  return view;
}

ConstView conj(ConstView array) {
  array.conjugated = !array.conjugated && is_complex(array.type);
  return array;
}

ConstView segments(const ConstView& ends, std::int64_t rows) {
  ConstView view = normalized(ends, "segments: ends");
  if (view.extents.size() != 1)
    throw ValueError(concat("segments: ends (", shape_text(view.extents), ") must have one dimension."));
  if (rows < 0) throw ValueError(concat("segments: rows is ", rows, "; it must be at least 0."));
  view.extents.insert(view.extents.begin(), rows);
  view.strides.insert(view.strides.begin(), 0);
  view.selects = Selects::kSegments;
  return view;
}

ConstView one_hot(const ConstView& index, std::int64_t count) {
  ConstView view = normalized(index, "one_hot: index");
  if (count < 0) throw ValueError(concat("one_hot: count is ", count, "; it must be at least 0."));
  view.extents.push_back(count);
  view.strides.push_back(0);
  view.selects = Selects::kOneHot;
  return view;
}

}  // namespace einfuse
