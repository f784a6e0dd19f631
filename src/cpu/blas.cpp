#include "cpu/blas.hpp"

#include <pthread.h>

#include <semaphore.h>
#include <algorithm>
#include <charconv>
#include <mutex>
#include <string_view>

#ifndef EINFUSE_BLAS_PREFIX
#define EINFUSE_BLAS_PREFIX
#endif
#define EINFUSE_PASTE(prefix, name) prefix##name
#define EINFUSE_PREFIXED(prefix, name) EINFUSE_PASTE(prefix, name)
#define EINFUSE_BLAS(name) EINFUSE_PREFIXED(EINFUSE_BLAS_PREFIX, name)

namespace {

template <class T>
using Gemm = void(int order, int transpose_a, int transpose_b, int m, int n, int k, T alpha, const T* a, int a_leading,
                  const T* b, int b_leading, T beta, T* c, int c_leading);
template <class T>
using Gemv = void(int order, int transpose, int rows, int columns, T alpha, const T* a, int leading, const T* x,
                  int x_stride, T beta, T* y, int y_stride);

}  // namespace

extern "C" {
Gemm<float> EINFUSE_BLAS(cblas_sgemm);
Gemm<double> EINFUSE_BLAS(cblas_dgemm);
Gemv<float> EINFUSE_BLAS(cblas_sgemv);
Gemv<double> EINFUSE_BLAS(cblas_dgemv);
char* EINFUSE_BLAS(openblas_get_config)();
int EINFUSE_BLAS(openblas_get_num_threads)();
void EINFUSE_BLAS(openblas_set_num_threads)(int threads);
}

namespace einfuse::cpu {
namespace {

constexpr int kRowMajor = 101;
constexpr int kAsStored = 111;
constexpr int kTransposed = 112;

/// y += matrix x, where the matrix has `outputs` rows once `matrix.transposed` is applied.
template <class T, Gemv<T>* Call>
void add_vector_product(const Matrix& matrix, std::int64_t outputs, std::int64_t k, const void* x,
                        std::int64_t x_stride, T* y) {
  Call(kRowMajor, matrix.transposed ? kTransposed : kAsStored, static_cast<int>(matrix.transposed ? k : outputs),
       static_cast<int>(matrix.transposed ? outputs : k), 1, static_cast<const T*>(matrix.data),
       static_cast<int>(matrix.leading), static_cast<const T*>(x), static_cast<int>(x_stride), 1, y, 1);
}

template <class T, Gemm<T>* MatrixCall, Gemv<T>* VectorCall>
void multiply(const MatrixProduct& product) {
  const auto& [m, n, k, a, b, sums, accumulate] = product;
  T* c = static_cast<T*>(sums);
  if (m > 1 && n > 1) {
    MatrixCall(kRowMajor, a.transposed ? kTransposed : kAsStored, b.transposed ? kTransposed : kAsStored,
               static_cast<int>(m), static_cast<int>(n), static_cast<int>(k), 1, static_cast<const T*>(a.data),
               static_cast<int>(a.leading), static_cast<const T*>(b.data), static_cast<int>(b.leading),
               accumulate ? 1 : 0, c, static_cast<int>(n));
    return;
  }
  // Some versions of gemv multiply by a zero beta, which would keep a NaN in the dirty result.
  if (!accumulate) std::fill_n(c, m * n, T{0});
  if (n == 1) {
    add_vector_product<T, VectorCall>(a, m, k, b.data, b.row_stride(), c);
  } else {
    add_vector_product<T, VectorCall>({b.data, b.leading, !b.transposed}, n, k, a.data, a.column_stride(), c);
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
