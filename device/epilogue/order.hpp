// The order in which topk ranks values, as integer keys.
#pragma once

#include "shared/lists.hpp"

namespace einfuse::device {

template <class Value>
using KeyOf = Select<sizeof(Value) == 4, i32, i64>;

template <class Key>
inline constexpr Key kGreatestKey = static_cast<Key>(~u64{0} >> (65 - 8 * sizeof(Key)));
/// It is less than the key of any floating value.
template <class Key>
inline constexpr Key kLeastKey = -kGreatestKey<Key> - 1;

/// Each NaN has the greatest key, and both zeros have the same.
template <class Value>
EF_DEVICE KeyOf<Value> key_of(Value value) {
  using Key = KeyOf<Value>;
  if constexpr (kSame<Value, Key>) {
    return value;
  } else {
    const Key bits = bit_cast<Key>(value);
    const Key key = bits < 0 ? kLeastKey<Key> - bits : bits;
    return value == value ? key : kGreatestKey<Key>;  // NOLINT(misc-redundant-expression)
  }
}

/// For a floating type, kLeastKey gives nothing of use.
template <class Value>
EF_DEVICE Value value_of(KeyOf<Value> key) {
  using Key = KeyOf<Value>;
  if constexpr (kSame<Value, Key>) {
    return key;
  } else {
    return bit_cast<Value>(key < 0 ? kLeastKey<Key> - key : key);
  }
}

}  // namespace einfuse::device
