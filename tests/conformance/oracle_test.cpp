// The oracle itself: its conversions give known values, and its bounds reject the faults that they are meant to.
#include <array>
#include <cmath>
#include <cstring>

#include "conformance/harness/arrays.hpp"
#include "reference/compare.hpp"
#include "reference/contraction.hpp"

namespace einfuse::conformance {
namespace {

CONFORMANCE(Oracle, Encodings, .emulated = 0) {
  struct Known {
    DType type;
    double value;
    std::uint16_t bits;
  };
  for (const auto& [type, value, bits] : std::initializer_list<Known>{{kF16, 1, 0x3c00},
                                                                      {kF16, -65504, 0xfbff},
                                                                      {kF16, 65520, 0x7c00},
                                                                      {kF16, 0x1p-24, 1},
                                                                      {kF16, 0x1p-25, 0},
                                                                      {kF16, 2049, 0x6800},
                                                                      {kF16, 2051, 0x6802},
                                                                      {kBF16, -2, 0xc000},
                                                                      {kBF16, 257, 0x4380},
                                                                      {kE4M3, 1, 0x38},
                                                                      {kE4M3, 1e9, 0x7e},
                                                                      {kE4M3, 0x1p-9, 1},
                                                                      {kE5M2, -1, 0xbc},
                                                                      {kE5M2, 1e9, 0x7b},
                                                                      {kI8, -2.5, 0xfe},
                                                                      {kU8, 300, 0xff}}) {
    std::array<std::byte, 2> element{};
    encode(type, value, element.data());
    expect(std::memcmp(element.data(), &bits, 2) == 0, concat(type, " encodes ", value, " wrongly"));
    expect(decode(type, element.data()) == round_to(type, value), concat(type, " decodes ", value, " wrongly"));
  }
}

CONFORMANCE(Oracle, RejectsSmallFaults, .emulated = 0) {
  const Case test{.extents = mnk(20, 30, 256), .type = kF32, .values = reals()};
  const Accuracy accuracy = accuracy_of(kF32, kF32);
  const Field a = make_input(test, {.modes = "mk"}, 1).field("mk", accuracy);
  const Field b = make_input(test, {.modes = "nk"}, 2).field("nk", accuracy);
  const Field acc = contract(a, b, "mn", kF32);
  const auto wrong = [](const Field& found, const Field& expected) {
    Array array = Array::dense(kF32, found.extents);
    for (const std::int64_t position : array.positions()) array.set(position, found.real[position].middle());
    return compare(array, found.modes, expected).wrong;
  };
  const Field exact = cast(kF16, a);
  expect(wrong(gelu(acc), gelu(acc)) == 0, "the right answer is rejected");
  expect(wrong(contract(exact, b, "mn", kF32), acc) > 0, "an operand rounded to 11 bits passes");
  expect(wrong(acc - slice(a, 'k', 9) * slice(b, 'k', 9), acc) > 500, "a dropped product passes");
  expect(wrong(gelu_tanh(3 * exact), gelu(3 * exact)) > 2500, "the other GELU passes");
  expect(wrong(softmax(cast(kF16, acc), "n"), softmax(acc, "n")) > 0, "logits rounded to f16 pass");
  expect(wrong(acc * std::nan(""), acc) == 600, "NaN passes");
}

CONFORMANCE(Oracle, SeesStrayWritesAndUnwrittenElements, .emulated = 0) {
  const Array before = make_output({.extents = mnk(3, 5, 0)}, {.modes = "mn", .layout = pitched()}, 0);
  expect(compare(before, "mn", 0).wrong == 15, "an output starts out right");
  Array after = before;
  after.set(after.origin + 4, 0);
  expect(!stray_change(before, after, true) && stray_change(before, after, false) == 4,
         "a write to the view is misjudged");
  after.set(after.origin + 5, 0);
  expect(stray_change(before, after, true) == 5, "a write to the padding is missed");
}

}  // namespace
}  // namespace einfuse::conformance
