// <einfuse/types.hpp>
#include <einfuse/types.hpp>

#include <set>

#include "support.hpp"

namespace ef = einfuse;

static_assert(ef::Device::cpu() == ef::Device{});
static_assert(ef::Device::cpu().kind == ef::Device::Kind::kCpu);
static_assert(ef::Device::cuda() == ef::Device{ef::Device::Kind::kCuda, 0});
static_assert(ef::Device::cuda(3) == ef::Device{.kind = ef::Device::Kind::kCuda, .index = 3});
static_assert(ef::Device::cuda(3).index == 3 && ef::Device::cuda(3) != ef::Device::cuda(2));
static_assert(ef::Device::cuda(0) != ef::Device::cpu());

int main() {
  const auto is = [](ef::DType type, std::string_view name, int bytes) {
    return ef::name_of(type) == name && ef::size_of(type) == bytes;
  };
  CHECK(is(ef::DType::kBool, "bool", 1));
  CHECK(is(ef::DType::kI8, "i8", 1));
  CHECK(is(ef::DType::kU8, "u8", 1));
  CHECK(is(ef::DType::kI32, "i32", 4));
  CHECK(is(ef::DType::kI64, "i64", 8));
  CHECK(is(ef::DType::kE4M3, "e4m3", 1));
  CHECK(is(ef::DType::kE5M2, "e5m2", 1));
  CHECK(is(ef::DType::kF16, "f16", 2));
  CHECK(is(ef::DType::kBF16, "bf16", 2));
  CHECK(is(ef::DType::kF32, "f32", 4));
  CHECK(is(ef::DType::kF64, "f64", 8));
  CHECK(is(ef::DType::kC64, "c64", 8));
  CHECK(is(ef::DType::kC128, "c128", 16));
  CHECK(std::set{ef::Precision::kHighest, ef::Precision::kTf32, ef::Precision::kFast}.size() == 3);
  return exit_status();
}
