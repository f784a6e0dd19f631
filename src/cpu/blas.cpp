#include "cpu/blas.hpp"

#include <pthread.h>

#include <semaphore.h>
#include <algorithm>
#include <array>
#include <charconv>
#include <complex>
#include <mutex>
#include <span>
#include <string_view>

#ifndef EINFUSE_BLAS_PREFIX
#define EINFUSE_BLAS_PREFIX
#endif
#define EINFUSE_PASTE(prefix, name) prefix##name
#define EINFUSE_PREFIXED(prefix, name) EINFUSE_PASTE(prefix, name)
#define EINFUSE_BLAS(name) EINFUSE_PREFIXED(EINFUSE_BLAS_PREFIX, name)

namespace {

using C64 = std::complex<float>;
using C128 = std::complex<double>;

/// BLAS takes a complex number by its address.
template <class T>
using Factor = std::conditional_t<std::is_floating_point_v<T>, T, const T&>;
template <class T>
using Gemm = void(int order, int transpose_a, int transpose_b, int m, int n, int k, Factor<T> alpha, const T* a,
                  int a_leading, const T* b, int b_leading, Factor<T> beta, T* c, int c_leading);
template <class T>
using Gemv = void(int order, int transpose, int rows, int columns, Factor<T> alpha, const T* a, int leading, const T* x,
                  int x_stride, Factor<T> beta, T* y, int y_stride);
template <class T>
using Dot = void(int length, const T* x, int x_stride, const T* y, int y_stride, T* sum);

}  // namespace

extern "C" {
Gemm<float> EINFUSE_BLAS(cblas_sgemm);
Gemm<double> EINFUSE_BLAS(cblas_dgemm);
Gemm<C64> EINFUSE_BLAS(cblas_cgemm);
Gemm<C128> EINFUSE_BLAS(cblas_zgemm);
Gemv<float> EINFUSE_BLAS(cblas_sgemv);
Gemv<double> EINFUSE_BLAS(cblas_dgemv);
Gemv<C64> EINFUSE_BLAS(cblas_cgemv);
Gemv<C128> EINFUSE_BLAS(cblas_zgemv);
Dot<C64> EINFUSE_BLAS(cblas_cdotu_sub), EINFUSE_BLAS(cblas_cdotc_sub);
Dot<C128> EINFUSE_BLAS(cblas_zdotu_sub), EINFUSE_BLAS(cblas_zdotc_sub);
char* EINFUSE_BLAS(openblas_get_config)();
int EINFUSE_BLAS(openblas_get_num_threads)();
void EINFUSE_BLAS(openblas_set_num_threads)(int threads);
}

namespace einfuse::cpu {
namespace {

constexpr int kRowMajor = 101;

/// As CBLAS_TRANSPOSE numbers them.
int form_of(const Matrix& matrix) {
  if (matrix.conjugated) return matrix.transposed ? 113 : 114;
  return matrix.transposed ? 112 : 111;
}

/// y += matrix x, where the matrix has `outputs` rows once `matrix.transposed` is applied.
template <class T, Gemv<T>* Call>
void add_vector_product(const Matrix& matrix, std::int64_t outputs, std::int64_t k, const void* x,
                        std::int64_t x_stride, T* y) {
  Call(kRowMajor, form_of(matrix), static_cast<int>(matrix.transposed ? k : outputs),
       static_cast<int>(matrix.transposed ? outputs : k), T{1}, static_cast<const T*>(matrix.data),
       static_cast<int>(matrix.leading), static_cast<const T*>(x), static_cast<int>(x_stride), T{1}, y, 1);
}

template <class T, Gemm<T>* MatrixCall, Gemv<T>* VectorCall>
void multiply(const MatrixProduct& product) {
  const auto& [m, n, k, a, b, sums, accumulate] = product;
  T* c = static_cast<T*>(sums);
  if (m > 1 && n > 1) {
    MatrixCall(kRowMajor, form_of(a), form_of(b), static_cast<int>(m), static_cast<int>(n), static_cast<int>(k), T{1},
               static_cast<const T*>(a.data), static_cast<int>(a.leading), static_cast<const T*>(b.data),
               static_cast<int>(b.leading), accumulate ? T{1} : T{0}, c, static_cast<int>(n));
    return;
  }
  // Some versions of gemv multiply by a zero beta, which would keep a NaN in the dirty result.
  if (!accumulate) std::fill_n(c, m * n, T{0});
  if (n == 1) {
    add_vector_product<T, VectorCall>(a, m, k, b.data, b.row_stride(), c);
  } else {
    add_vector_product<T, VectorCall>({b.data, b.leading, !b.transposed, b.conjugated}, n, k, a.data, a.column_stride(),
                                      c);
  }
}

/// gemv cannot conjugate its vector. The product with the conjugate matrix is the conjugate of what is wanted.
template <class T, Gemm<T>* MatrixCall, Gemv<T>* VectorCall, Dot<T>* PlainDot, Dot<T>* ConjugateDot>
void multiply_complex(const MatrixProduct& product) {
  const auto& [m, n, k, a, b, sums, accumulate] = product;
  const std::span c(static_cast<T*>(sums), m * n);
  if (m == 1 && n == 1) {
    std::array vectors{std::pair(a.data, a.column_stride()), std::pair(b.data, b.row_stride())};
    if (b.conjugated) std::swap(vectors[0], vectors[1]);
    const auto [x, y] = vectors;
    T sum;
    (a.conjugated || b.conjugated ? ConjugateDot : PlainDot)(static_cast<int>(k), static_cast<const T*>(x.first),
                                                             static_cast<int>(x.second), static_cast<const T*>(y.first),
                                                             static_cast<int>(y.second), &sum);
    c[0] = accumulate ? c[0] + sum : sum;
  } else if ((n == 1 && b.conjugated) || (m == 1 && a.conjugated)) {
    const auto conjugate = [&] { std::ranges::transform(c, c.begin(), [](T value) { return std::conj(value); }); };
    MatrixProduct mirrored = product;
    std::swap(mirrored.a.conjugated, mirrored.b.conjugated);
    if (accumulate) conjugate();
    multiply<T, MatrixCall, VectorCall>(mirrored);
    conjugate();
  } else {
    multiply<T, MatrixCall, VectorCall>(product);
  }
}

struct ThreadSetting {
  std::mutex mutex;
  int users = 0;
  int original = 1;

  void restore() const {
    // Any other number is the host program's newer choice.
    if (original != 1 && blas_threads() == 1) EINFUSE_BLAS(openblas_set_num_threads)(original);
  }
};

ThreadSetting setting;

void reset_in_child() {
  if (setting.users > 0) setting.restore();
  setting.users = 0;
}

sem_t* seats() {
  static sem_t* const semaphore = [] {
    // Where the build does not say, this is the least that any has.
    unsigned count = 25;
    constexpr std::string_view kField = "MAX_THREADS=";
    const std::string_view config = EINFUSE_BLAS(openblas_get_config)();
    if (const std::size_t place = config.find(kField); place != std::string_view::npos) {
      std::from_chars(config.data() + place + kField.size(), config.data() + config.size(), count);
    }
    auto* made = new sem_t;
    sem_init(made, 0, count);
    return made;
  }();
  return semaphore;
}

}  // namespace

ProductLoop blas_product_loop(DType type) {
  if (type == DType::kC64)
    return multiply_complex<C64, EINFUSE_BLAS(cblas_cgemm), EINFUSE_BLAS(cblas_cgemv), EINFUSE_BLAS(cblas_cdotu_sub),
                            EINFUSE_BLAS(cblas_cdotc_sub)>;
  if (type == DType::kC128)
    return multiply_complex<C128, EINFUSE_BLAS(cblas_zgemm), EINFUSE_BLAS(cblas_zgemv), EINFUSE_BLAS(cblas_zdotu_sub),
                            EINFUSE_BLAS(cblas_zdotc_sub)>;
  if (type == DType::kF32) return multiply<float, EINFUSE_BLAS(cblas_sgemm), EINFUSE_BLAS(cblas_sgemv)>;
  return multiply<double, EINFUSE_BLAS(cblas_dgemm), EINFUSE_BLAS(cblas_dgemv)>;
}

int blas_threads() { return EINFUSE_BLAS(openblas_get_num_threads)(); }

SerialBlas::SerialBlas() {
  const ForkGuard guard;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, reset_in_child);
  const std::scoped_lock lock(setting.mutex);
  if (setting.users++ > 0) return;
  setting.original = blas_threads();
  if (setting.original != 1) EINFUSE_BLAS(openblas_set_num_threads)(1);
}

SerialBlas::~SerialBlas() {
  const ForkGuard guard;
  const std::scoped_lock lock(setting.mutex);
  if (--setting.users == 0) setting.restore();
}

BlasSeat::BlasSeat() {
  while (sem_wait(seats()) != 0) continue;  // A signal ends the wait early.
}

BlasSeat::~BlasSeat() { sem_post(seats()); }

}  // namespace einfuse::cpu
