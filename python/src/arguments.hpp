// Reads the arguments of a call from the plain Python values that the adapters make.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "einfuse/options.hpp"

namespace einfuse::python {

namespace nb = nanobind;

void* address_from(nb::handle integer);
/// From (address, type, device, extents, strides, ...), where device -1 is the CPU.
View view_from(nb::handle description);
nb::tuple tuple_of(const std::vector<std::int64_t>& numbers);

/// Everything that is read, apart from addresses and numbers, also goes into a key: calls with equal keys share a plan.
class Arguments {
 public:
  /// `values` holds descriptions of arrays, numbers and None; `attributes` holds the rest.
  Arguments(std::string_view function, nb::dict values, nb::dict attributes);

  ConstView array(const char* name);
  std::optional<ConstView> optional_array(const char* name);
  std::optional<Value> optional_value(const char* name);
  /// Every value, in order.
  std::vector<Input> all_values();

  bool flag(const char* name);
  double real(const char* name);
  std::int64_t integer(const char* name);
  /// None counts as empty.
  std::string text(const char* name);
  Settings settings();

  [[nodiscard]] std::string_view function() const { return function_; }
  std::string take_key() { return std::move(key_); }

 private:
  Value value_from(const char* name, nb::handle object);
  [[nodiscard]] nb::handle attribute(const char* name) const;
  [[noreturn]] void reject(const char* name, std::string_view expected, nb::handle object) const;
  void note(std::int64_t number);
  void note(std::string_view text);

  std::string_view function_;
  nb::dict values_;
  nb::dict attributes_;
  std::string key_;
};

}  // namespace einfuse::python
