#include "cpu/loops/dispatch.hpp"
#include "cpu/loops/loops.hpp"
#include "epilogue/convert.hpp"

namespace einfuse::cpu {
namespace {

template <class To, class From>
void convert_all(void* __restrict result, const void* x, const void* /*y*/, const void* /*z*/, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    const To value = device::convert<To>(static_cast<From>(static_cast<const Stored<From>*>(x)[i]));
    if constexpr (device::kIsMinifloat<To>) {
      // A store of the whole struct would not vectorise.
      static_cast<decltype(To::bits)*>(result)[i] = value.bits;
    } else {
      static_cast<Stored<To>*>(result)[i] = value;
    }
  }
}

}  // namespace

PointwiseLoop conversion_loop(DType to, DType from) {
  return find_loop<PointwiseLoop>(to, [&]<class To>(To) {
    return find_loop<PointwiseLoop>(from, []<class From>(From) -> PointwiseLoop {
      if constexpr (kIsComputing<To> || kIsComputing<From>) return vectorised<&convert_all<To, From>>();
      return nullptr;
    });
  });
}

}  // namespace einfuse::cpu
