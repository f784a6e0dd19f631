// <einfuse/view.hpp>
#include <einfuse/view.hpp>

#include <complex>

#include "support.hpp"

namespace ef = einfuse;

static_assert(ef::ComplexNumber<std::complex<float>> && !ef::ComplexNumber<float>);
static_assert(ef::type_of<bool>() == ef::DType::kBool);
static_assert(ef::type_of<std::int8_t>() == ef::DType::kI8);
static_assert(ef::type_of<std::uint8_t>() == ef::DType::kU8);
static_assert(ef::type_of<std::int32_t>() == ef::DType::kI32);
static_assert(ef::type_of<std::int64_t>() == ef::DType::kI64);
static_assert(ef::type_of<long long>() == ef::DType::kI64);
static_assert(ef::type_of<float>() == ef::DType::kF32);
static_assert(ef::type_of<double>() == ef::DType::kF64);
static_assert(ef::type_of<std::complex<float>>() == ef::DType::kC64);
static_assert(ef::type_of<std::complex<double>>() == ef::DType::kC128);

template <class AnyView>
void check_fields(void* data) {
  const auto is_whole = [&](const AnyView& view) {
    const Extents& extents = view.extents;
    const Extents& strides = view.strides;
    return view.data == data && view.type == ef::DType::kBF16 && view.device == ef::Device::cuda(1) &&
           extents == Extents{2, 3} && strides == Extents{1, -2};
  };
  CHECK(is_whole({data, ef::DType::kBF16, ef::Device::cuda(1), {2, 3}, {1, -2}}));
  CHECK(is_whole(
      {.data = data, .type = ef::DType::kBF16, .device = ef::Device::cuda(1), .extents = {2, 3}, .strides = {1, -2}}));
  CHECK(is_whole(ef::View{data, ef::DType::kBF16, ef::Device::cuda(1), {2, 3}, {1, -2}}));

  const AnyView empty;
  CHECK(empty.data == nullptr && empty.type == ef::DType::kF32 && empty.device == ef::Device::cpu());
  CHECK(empty.extents.empty() && empty.strides.empty());
}

void check_views() {
  std::vector<double> numbers(6);
  check_fields<ef::View>(numbers.data());
  check_fields<ef::ConstView>(numbers.data());

  auto written = ef::view(numbers.data(), {2, 3});
  static_assert(std::same_as<decltype(written), ef::View>);
  CHECK(written.data == numbers.data() && written.type == ef::DType::kF64 && written.device == ef::Device::cpu());
  CHECK(written.extents == Extents{2, 3});

  auto read = ef::view(std::as_const(numbers).data(), Extents{6}, ef::Device::cuda(2));
  static_assert(std::same_as<decltype(read), ef::ConstView>);
  CHECK(read.data == numbers.data() && read.device == ef::Device::cuda(2) && read.extents == Extents{6});
}

void check_scalars() {
  using Kind = ef::HostScalar::Kind;
  const ef::HostScalar zero, flag = true, count = 7, half = 0.5F, turn = std::complex(1.0, 2.0), parts(3.0, 4.0);
  CHECK(zero.kind == Kind::kReal && zero.real == 0 && zero.imag == 0 && zero.integer == 0);
  CHECK(flag.kind == Kind::kBool && flag.integer == 1 && flag.real == 1);
  CHECK(count.kind == Kind::kInteger && count.integer == 7 && count.real == 7);
  CHECK(half.kind == Kind::kReal && half.real == 0.5);
  CHECK(turn.kind == Kind::kComplex && turn.real == 1 && turn.imag == 2);
  CHECK(parts.kind == Kind::kComplex && parts.real == 3 && parts.imag == 4);
}

void check_values() {
  float element = 0;
  const ef::View view = ef::view(&element, {1});
  for (const ef::Value& value : std::vector<ef::Value>{view, ef::ConstView(view)}) {
    const ef::ConstView* array = value.array();
    CHECK(value.scalar() == nullptr && array != nullptr && array->data == &element);
  }
  for (const ef::Value& value : std::vector<ef::Value>{true, 1, 1.0, std::complex(1.0F, 0.0F), ef::HostScalar(1)}) {
    const ef::HostScalar* scalar = value.scalar();
    CHECK(value.array() == nullptr && scalar != nullptr && scalar->real == 1);
  }
  const ef::Input ordered{"bias", view}, named{.name = "alpha", .value = 2};
  CHECK(ordered.name == "bias" && ordered.value.array() != nullptr);
  CHECK(named.name == "alpha" && named.value.scalar()->integer == 2);
}

int main() {
  check_views();
  check_scalars();
  check_values();
  return exit_status();
}
