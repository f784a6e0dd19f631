// Compile-time lists, in which a kernel's generated declarations are written.
#pragma once

#include "shared/base.hpp"

namespace einfuse::device {

template <int kValue>
struct Int {
  static constexpr int value = kValue;
};

template <class... Items>
struct List {
  static constexpr int kSize = sizeof...(Items);
};

template <int... kValues>
struct Ints {
  static constexpr int kSize = sizeof...(kValues);
  template <int kValue>
  static constexpr bool kHas = ((kValue == kValues) || ...);
};

namespace lists {

template <int kIndex, class Items>
struct At;
template <class First, class... Rest>
struct At<0, List<First, Rest...>> {
  using Type = First;
};
template <int kIndex, class First, class... Rest>
struct At<kIndex, List<First, Rest...>> : At<kIndex - 1, List<Rest...>> {};

template <int kCount, int... kValues>
struct Range : Range<kCount - 1, kCount - 1, kValues...> {};
template <int... kValues>
struct Range<0, kValues...> {
  using Type = Ints<kValues...>;
};

template <bool kCondition, class Then, class Else>
struct Select {
  using Type = Then;
};
template <class Then, class Else>
struct Select<false, Then, Else> {
  using Type = Else;
};

template <int kIndex, class Value>
struct Entry {
  Value value;
};

template <template <int> class Value, class Indices>
struct Entries;
template <template <int> class Value, int... kIndices>
struct Entries<Value, Ints<kIndices...>> : Entry<kIndices, Value<kIndices>>... {};

}  // namespace lists

template <int kIndex, class Items>
using At = typename lists::At<kIndex, Items>::Type;

/// Ints<0, ..., kCount - 1>.
template <int kCount>
using Range = typename lists::Range<kCount>::Type;

template <bool kCondition, class Then, class Else>
using Select = typename lists::Select<kCondition, Then, Else>::Type;

/// Calls `function.template operator()<i>()` for each i: write it as `[&]<int kIndex>() EF_LAMBDA {...}`.
template <int... kValues, class Function>
EF_DEVICE void for_each(Ints<kValues...>, Function&& function) {
  (function.template operator()<kValues>(), ...);
}

/// Calls `function.template operator()<Item>()` for each item.
template <class... Items, class Function>
EF_DEVICE void for_each(List<Items...>, Function&& function) {
  (function.template operator()<Items>(), ...);
}

/// One Value<i> for each i under kCount; `get<i>(table)` is the entry.
template <int kCount, template <int> class Value>
using Table = lists::Entries<Value, Range<kCount>>;

template <int kIndex, class Value>
EF_DEVICE Value& get(lists::Entry<kIndex, Value>& entry) {
  return entry.value;
}
template <int kIndex, class Value>
EF_DEVICE const Value& get(const lists::Entry<kIndex, Value>& entry) {
  return entry.value;
}

/// Neighbouring elements that move in one access.
template <class Element, int kCount>
struct alignas(sizeof(Element) * kCount) Vector {
  Element elements[kCount];
};

template <class Value>
EF_DEVICE constexpr Value lesser(Value a, Value b) {
  return b < a ? b : a;
}

}  // namespace einfuse::device
