// The keys of caches.
#pragma once

#include <ranges>
#include <string>
#include <type_traits>
#include <utility>

#include "core/views.hpp"

namespace einfuse {

/// Bytes that are equal only for equal sequences of parts: each list is preceded by its length.
class Key {
 public:
  Key() { bytes_.reserve(kUsualBytes); }

  template <class Part>
    requires std::is_scalar_v<Part>
  void add(Part part) {
    bytes_.append(reinterpret_cast<const char*>(&part), sizeof(Part));
  }

  template <std::ranges::sized_range List>
  void add(const List& list) {
    using Item = std::ranges::range_value_t<List>;
    add(static_cast<std::uint32_t>(list.size()));
    if constexpr (std::ranges::contiguous_range<List> && std::is_scalar_v<Item>) {
      if (!list.empty()) bytes_.append(reinterpret_cast<const char*>(list.data()), list.size() * sizeof(Item));
    } else {
      for (const auto& item : list) add(static_cast<const Item&>(item));
    }
  }

  /// Of an address, only its alignment counts.
  void add(const ConstView& view) {
    add_all(view.type, view.device.kind, view.device.index, alignment_class(view.data), view.extents, view.strides);
    add_all(view.conjugated, view.quantization != nullptr);
    // Its scales and zeros are arguments of their own.
    if (view.quantization) add_all(view.quantization->format, view.quantization->block);
  }

  /// Of a number, only its kind counts.
  void add(const Value& value) {
    add(value.array() != nullptr);
    if (const ConstView* array = value.array()) add(*array);
    if (const HostScalar* scalar = value.scalar()) add(scalar->kind);
  }

  template <class... Parts>
  void add_all(const Parts&... parts) {
    (add(parts), ...);
  }

  [[nodiscard]] const std::string& bytes() const { return bytes_; }

 private:
  static constexpr std::size_t kUsualBytes = 512;

  std::string bytes_;
};

}  // namespace einfuse
