// Offsets and counts that do not fit in 32 bits, or in a grid's dimensions. Too large for the oracle's fields.
#include <array>
#include <cstring>
#include <memory>

#include "conformance/harness/trial.hpp"
#include "reference/contraction.hpp"

namespace einfuse::conformance {
namespace {

/// Memory on the test's device. On the CPU only the pages that a test touches exist.
class Memory {
 public:
  explicit Memory(std::int64_t bytes) {
    if (on_gpu()) {
      gpu_ = cuda::DeviceMemory(backend().device.index, bytes);
    } else {
      cpu_.reset(new std::byte[bytes]);
    }
  }

  [[nodiscard]] std::byte* data() const { return on_gpu() ? static_cast<std::byte*>(gpu_.data()) : cpu_.get(); }
  void write(std::int64_t offset, const Array& array) const {
    copy(data() + offset, array.bytes.data(), std::ssize(array.bytes));
  }
  void read(std::int64_t offset, Array& array) const {
    copy(array.bytes.data(), data() + offset, std::ssize(array.bytes));
  }
  /// Writes so many copies of the array, end to end.
  void repeat(const Array& array, std::int64_t copies) const {
    write(0, array);
    const std::int64_t bytes = copies * std::ssize(array.bytes);
    for (std::int64_t done = std::ssize(array.bytes); done < bytes; done *= 2) {
      copy(data() + done, data(), std::min(done, bytes - done));
    }
  }

 private:
  static void copy(void* to, const void* from, std::int64_t bytes) {
    if (on_gpu()) {
      cuda::copy(backend().device.index, to, from, bytes);
    } else {
      std::memcpy(to, from, bytes);
    }
  }

  cuda::DeviceMemory gpu_;
  std::unique_ptr<std::byte[]> cpu_;  // NOLINT(modernize-avoid-c-arrays): a vector would touch every page.
};

Array random_array(DType type, const Shape& extents, std::uint64_t seed) {
  Array array = Array::dense(type, extents);
  array.randomize(seed, -3, 3, true);
  return array;
}

void expect_right(const Array& result, const std::string& modes, const Field& expected, const std::string& what) {
  const Verdict verdict = compare(result, modes, expected);
  expect(verdict.wrong == 0,
         concat(what, ": ", verdict.wrong, " of ", verdict.checked, " are wrong\n", verdict.examples));
}

struct FarCase {
  DType type;
  std::int64_t size;
  bool softmax;
  const char* options = "";
};

// Aligned rows, odd rows, a row reduction, a tiny product and another type take different kernels.
constexpr auto kFarCases = std::to_array<FarCase>({{kF16, 64, false},
                                                   {kF16, 37, false},
                                                   {kF16, 64, true},
                                                   {kF16, 3, false},
                                                   {kF32, 40, false},
                                                   {kF16, 64, false, "family=sm80"},
                                                   {kF16, 64, false, "family=map"}});

CONFORMANCE(Large, OffsetsPast32Bits, .variants = kFarCases.size(), .emulated = 0) {
  const auto [type, size, with_softmax, options] = kFarCases.at(variant);
  // A, B, C and the result lie side by side, twice: this many elements apart.
  const std::int64_t distance = 3'221'225'472 * 2 / bytes_of(type);
  const std::int64_t slot = std::int64_t{1} << 14;
  const auto byte_offset = [&](int batch, int array) {
    return (batch * distance + array * slot) * bytes_of(kFarCases.at(variant).type);
  };
  const Memory memory(byte_offset(1, 4));
  std::array<View, 4> views;
  std::array<std::array<Array, 4>, 2> arrays;
  for (int i = 0; i < 4; ++i) {
    views.at(i) = {memory.data() + byte_offset(0, i), type, backend().device, {2, size, size}, {distance, size, 1}};
    for (int batch = 0; batch < 2; ++batch) {
      arrays.at(batch).at(i) = random_array(type, {size, size}, 4 * batch + i);
      memory.write(byte_offset(batch, i), arrays.at(batch).at(i));
    }
  }
  einsum("bmk,bnk->bmn", {views[0], views[1]}, {views[3]},
         {.epilogue = with_softmax ? "softmax(acc + c[b,m,n], n)" : "acc + c[b,m,n]",
          .inputs = {{"c", views[2]}},
          .settings = {.options = options_with(options)}});
  for (int batch = 0; batch < 2; ++batch) {
    auto& [a, b, c, result] = arrays.at(batch);
    memory.read(byte_offset(batch, 3), result);
    const Field logits = sum(a.field("mk") * b.field("nk"), "k") + c.field("mn", accuracy_of(type, type));
    expect_right(result, "mn", with_softmax ? softmax(logits, "n") : logits, concat("batch ", batch));
  }
}

CONFORMANCE(Large, MoreBatchesThanAGridDimension, .emulated = 0) {
  const std::int64_t batches = 65536;
  const std::int64_t rows = on_gpu() ? 225 : 25;
  const auto filled = [](const Shape& extents, double value) {
    Array array = Array::dense(kF16, extents);
    array.fill(value);
    return array;
  };
  Resident a(filled({batches, rows, 4}, 1), backend().device);
  Resident b(filled({batches, 4, 1}, 1), backend().device);
  Resident result(filled({batches, rows, 1}, -127), backend().device);
  gemm(a.view(), b.view(), result.view(), {.settings = {.options = options_with("")}});
  const Array fours = filled({batches, rows, 1}, 4);
  expect(std::memcmp(result.download().bytes.data(), fours.bytes.data(), fours.bytes.size()) == 0, "not all are 4");
}

CONFORMANCE(Large, ResultPast2To31Elements, .variants = 2, .emulated = 0, .cpu = false) {
  const std::int64_t rows = 66'000;
  const std::int64_t columns = 33'000 + variant;
  const std::int64_t depth = 16;
  Resident a(random_array(kF16, {rows, depth}, 1), backend().device);
  Resident b(random_array(kF16, {columns, depth}, 2), backend().device);
  const Memory memory(rows * columns * 2);
  cuda::fill(backend().device.index, memory.data(), 0xff, rows * columns * 2);
  linear(a.view(), b.view(), {memory.data(), kF16, backend().device, {rows, columns}},
         {.settings = {.options = options_with("")}});
  const Field weights = b.host().field("nk");
  for (const std::int64_t row :
       {std::int64_t{0}, (std::int64_t{1} << 30) / columns, (std::int64_t{1} << 31) / columns, rows - 1}) {
    Array result = Array::dense(kF16, {1, columns});
    memory.read(row * columns * 2, result);
    expect_right(result, "mn", sum(a.host().field("mk", {}, {{'m', {row}}}) * weights, "k"), concat("row ", row));
  }
}

// A's rows repeat with a prime period, so an offset that wraps at a power of two reads other numbers.
CONFORMANCE(Large, OperandAndResultPast2To31Elements, .emulated = 0) {
  constexpr std::int64_t kPeriod = 1021;
  constexpr std::int64_t kWidth = 64;
  constexpr std::int64_t kPeriodBytes = kPeriod * kWidth * 2;
  const std::int64_t periods = on_gpu() ? 33'000 : 3;
  const Array period = random_array(kF16, {kPeriod, kWidth}, 1);
  Resident b(random_array(kF16, {kWidth, kWidth}, 2), backend().device);
  const Memory a(periods * kPeriodBytes);
  const Memory result(periods * kPeriodBytes);
  a.repeat(period, periods);
  const Field acc = contract(period.field("mk", accuracy_of(kF16, kF16)), b.host().field("nk"), "mn", kF16, {});
  const auto view_of = [&](const Memory& memory) {
    return View{memory.data(), kF16, backend().device, {periods * kPeriod, kWidth}};
  };
  Array part = Array::dense(kF16, {kPeriod, kWidth});
  const auto check_with = [&](const std::string& options, const std::string& epilogue, const Field& expected) {
    part.dirty();
    result.repeat(part, periods);
    einsum("mk,nk->mn", {view_of(a), b.view()}, {view_of(result)},
           {.epilogue = epilogue, .settings = {.options = options}});
    for (const std::int64_t byte : {std::int64_t{0}, std::int64_t{1} << 31, std::int64_t{1} << 32, INT64_MAX}) {
      const std::int64_t number = std::min(byte / kPeriodBytes, periods - 1);
      result.read(number * kPeriodBytes, part);
      expect_right(part, "mn", expected, concat(epilogue, " with \"", options, "\", period ", number));
    }
  };
  for (const char* options : {"", "pack=a", "family=sm80", "family=map"}) check_with(options, "acc", acc);
  for (const char* options : {"", "family=sm80"}) check_with(options, "softmax(acc, n)", softmax(acc, "n"));
}

}  // namespace
}  // namespace einfuse::conformance
