#include "cpu/loops/dispatch.hpp"
#include "cpu/loops/loops.hpp"
#include "epilogue/functions.hpp"

namespace einfuse::cpu {
namespace {

template <Op>
struct Function;

#define EINFUSE_FUNCTION(enumerator, function, arguments)                                              \
  template <>                                                                                          \
  struct Function<Op::enumerator> {                                                                    \
    static constexpr int kArguments = arguments;                                                       \
    static auto call(auto... x) -> decltype(device::function(x...)) { return device::function(x...); } \
  };
EINFUSE_POINTWISE_OPS(EINFUSE_FUNCTION)
#undef EINFUSE_FUNCTION

template <Op Operation, class T>
constexpr bool is_defined() {
  if constexpr (Operation == Op::kAnd || Operation == Op::kOr || Operation == Op::kNot) {
    return std::is_same_v<T, bool>;
  } else if constexpr (Operation == Op::kUniform) {
    return std::is_same_v<T, device::i64>;
  } else if constexpr (is_decoding(Operation)) {
    return std::is_same_v<T, device::i32>;
  } else {
    // A real function is ambiguous for integers, which match its f32 and f64 forms equally.
    using F = Function<Operation>;
    return kIsComputing<T> &&
           (F::kArguments == 3 || requires(Stored<T> x) { F::call(x); } || requires(Stored<T> x) { F::call(x, x); });
  }
}

template <Op Operation, class T>
void apply(void* __restrict result, const void* x, const void* y, const void* z, std::int64_t count) {
  using F = Function<Operation>;
  const auto at = [](const void* array, std::int64_t i) { return static_cast<const Stored<T>*>(array)[i]; };
  const auto element = [&](std::int64_t i) {
    if constexpr (F::kArguments == 1) {
      return F::call(at(x, i));
    } else if constexpr (F::kArguments == 2) {
      return F::call(at(x, i), at(y, i));
    } else if constexpr (Operation != Op::kWhere) {
      return F::call(at(x, i), at(y, i), at(z, i));
    } else {
      return F::call(static_cast<const Stored<bool>*>(x)[i] != 0, at(y, i), at(z, i));
    }
  };
  using Result = std::conditional_t<std::is_same_v<T, bool>, bool, decltype(element(0))>;
  for (std::int64_t i = 0; i < count; ++i) static_cast<Stored<Result>*>(result)[i] = static_cast<Result>(element(i));
}

template <Op Operation>
PointwiseLoop loop_of(DType type) {
  return find_loop<PointwiseLoop>(type, []<class T>(T) -> PointwiseLoop {
    if constexpr (is_defined<Operation, T>()) return vectorised<&apply<Operation, T>>();
    return nullptr;
  });
}

}  // namespace

PointwiseLoop pointwise_loop(Op op, DType type) {
  switch (op) {
#define EINFUSE_CASE(enumerator, function, arguments) \
  case Op::enumerator:                                \
    return loop_of<Op::enumerator>(type);
    EINFUSE_POINTWISE_OPS(EINFUSE_CASE)
#undef EINFUSE_CASE
    default:
      throw Error("internal error: the operation is not pointwise");
  }
}

}  // namespace einfuse::cpu
