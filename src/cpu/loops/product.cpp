#include "cpu/loops/dispatch.hpp"
#include "cpu/loops/loops.hpp"
#include "epilogue/functions.hpp"

namespace einfuse::cpu {
namespace {

template <class T>
T multiply_add(T a, T b, T sum) {
  if constexpr (std::is_integral_v<T>) {
    return device::add(device::multiply(a, b), sum);
  } else {
    return device::ptx::fma(a, b, sum);
  }
}

/// The sums stay in registers. `columns` is the tile's part of B; if it has several, its rows are contiguous.
template <class T, int Rows, int Columns>
void multiply_tile(const MatrixProduct& product, const Matrix& columns, std::int64_t row, std::int64_t column) {
  const T* a = static_cast<const T*>(product.a.data) + row * product.a.row_stride();
  const T* b = static_cast<const T*>(columns.data);
  T sums[Rows][Columns] = {};
  for (std::int64_t k = 0; k < product.k; ++k, a += product.a.column_stride(), b += columns.row_stride()) {
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      const T factor = a[i * product.a.row_stride()];
#pragma GCC unroll 2
      for (int j = 0; j < Columns; ++j) sums[i][j] = multiply_add(factor, b[j], sums[i][j]);
    }
  }
  T* c = static_cast<T*>(product.c) + row * product.n + column;
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i, c += product.n) {
#pragma GCC unroll 2
    for (int j = 0; j < Columns; ++j) c[j] = device::add(product.accumulate ? c[j] : T{0}, sums[i][j]);
  }
}

template <class T, int Columns>
void multiply_columns(const MatrixProduct& product, std::int64_t column) {
  constexpr int kRows = sizeof(T) == 4 ? 6 : 3;
  constexpr std::int64_t kPanelDepth = 384;
  alignas(64) T panel[kPanelDepth][Columns];
  for (; column + Columns <= product.n; column += Columns) {
    Matrix b = product.b;
    b.data = static_cast<const T*>(b.data) + column * b.column_stride();
    if (product.m > 2 * kRows && product.k <= kPanelDepth) {
      // Where they lie, the rows of these columns may all compete for one set of the cache.
      for (std::int64_t k = 0; k < product.k; ++k) {
        __builtin_memcpy(panel[k], static_cast<const T*>(b.data) + k * b.row_stride(), sizeof(panel[k]));
      }
      b = {.data = panel, .leading = Columns, .transposed = false};
    }
    std::int64_t row = 0;
    for (; row + kRows <= product.m; row += kRows) multiply_tile<T, kRows, Columns>(product, b, row, column);
    for (; row < product.m; ++row) multiply_tile<T, 1, Columns>(product, b, row, column);
  }
  if constexpr (Columns > 1) multiply_columns<T, Columns / 4>(product, column);
}

template <class T>
void multiply(const MatrixProduct& shared) {
  // The compiler can see that no store changes a copy.
  const MatrixProduct product = shared;
  if (product.b.transposed) {
    multiply_columns<T, 1>(product, 0);
  } else {
    multiply_columns<T, 16>(product, 0);
  }
}

/// For matrices so small that vectors would not fill.
template <class T>
void multiply_complex(const MatrixProduct& shared) {
  using Number = device::Complex<T>;
  const auto [m, n, k, a, b, sums, accumulate] = shared;
  const T sign_of_a = a.conjugated ? -1 : 1;
  const T sign_of_b = b.conjugated ? -1 : 1;
  auto* c = static_cast<Number*>(sums);
  for (std::int64_t row = 0; row < m; ++row) {
    for (std::int64_t column = 0; column < n; ++column, ++c) {
      const auto* x = static_cast<const Number*>(a.data) + row * a.row_stride();
      const auto* y = static_cast<const Number*>(b.data) + column * b.column_stride();
      Number sum = accumulate ? *c : Number{};
      for (std::int64_t i = 0; i < k; ++i, x += a.column_stride(), y += b.row_stride()) {
        const T imag_of_x = sign_of_a * x->imag;
        const T imag_of_y = sign_of_b * y->imag;
        sum = {multiply_add(-imag_of_x, imag_of_y, multiply_add(x->real, y->real, sum.real)),
               multiply_add(imag_of_x, y->real, multiply_add(x->real, imag_of_y, sum.imag))};
      }
      *c = sum;
    }
  }
}

void add_integer_sums(void* __restrict sums, const void* reals, std::int64_t count, bool accumulate) {
  auto* totals = static_cast<device::i32*>(sums);
  for (std::int64_t i = 0; i < count; ++i) {
    totals[i] = device::add(accumulate ? totals[i] : 0, static_cast<device::i32>(static_cast<const float*>(reals)[i]));
  }
}

}  // namespace

IntegerSumsLoop integer_sums_loop() { return vectorised<&add_integer_sums>(); }

ProductLoop ordered_product_loop(DType type) {
  if (type == DType::kF32) return vectorised<&multiply<device::f32>>();
  if (type == DType::kF64) return vectorised<&multiply<device::f64>>();
  if (type == DType::kC64) return vectorised<&multiply_complex<device::f32>>();
  if (type == DType::kC128) return vectorised<&multiply_complex<device::f64>>();
  if (type == DType::kI64) return vectorised<&multiply<device::i64>>();
  return vectorised<&multiply<device::i32>>();
}

}  // namespace einfuse::cpu
