// A call with its types, shapes, strides and alignment fixed: what the one cache of plans holds.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "api/training.hpp"
#include "arguments.hpp"
#include "pass.hpp"

namespace einfuse::python {

/// A checked call, and where its arguments lie among Python's values. It holds no array.
struct Checked {
  explicit Checked(const Arguments& arguments);

  /// If there are no outputs, the routine makes its results.
  [[nodiscard]] api::Routine forward(const std::vector<View>& outputs) const;
  [[nodiscard]] const api::Training& training() const;
  /// For each saved array: the name of an argument, or a position among the results and then the other saved arrays.
  [[nodiscard]] nb::list saved_places() const;

  Call call;
  api::Analysis analysis;
  std::vector<std::size_t> positions;  ///< Of each argument, among the items.
  api::GradientTypes wanted;
  bool trains;

 private:
  mutable std::optional<api::Training> training_;
};

/// A forward or a backward pass.
struct Bound {
  Bound(api::Routine routine, Device on_device, const std::string& profiled_as);

  Pass pass;
  Device device;
  nb::str name;
  /// Never the same for two, so it stands for this one in the keys of others.
  std::uint64_t serial;

  // A forward pass's.
  std::unique_ptr<const Checked> checked;
  std::vector<std::string> warnings;
  bool has_own_precision = false;
};

/// From the cache, or made and added to it. With a `plan`, the call must match that, and runs on its plans.
std::shared_ptr<Bound> bound_forward(const Arguments& arguments, Bound* plan = nullptr);
std::shared_ptr<Bound> bound_backward(const Bound& forward, api::Training::Given given, bool tf32);

}  // namespace einfuse::python
