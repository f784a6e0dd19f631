// Checks, and matrices with plain loops. It includes nothing of einfuse, so each program shows that its header
// suffices.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

inline int failures = 0;

inline void record(bool holds, const char* text, const char* file, int line) {
  if (holds) return;
  std::fprintf(stderr, "%s:%d: failed: %s\n", file, line, text);
  ++failures;
}

#define CHECK(...) record((__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)

inline int exit_status() { return failures == 0 ? 0 : 1; }

template <class Error, class Action>
bool throws(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return *error.what() != '\0';
  }
  return false;
}

using Extents = std::vector<std::int64_t>;

/// Dense and row-major. A vector is one row, or one column.
struct Matrix {
  std::int64_t rows;
  std::int64_t columns;
  std::vector<double> values = std::vector<double>(rows * columns, NAN);

  /// Reads an extent of 1 as broadcast.
  double operator()(std::int64_t row, std::int64_t column) const {
    return values[(row % rows) * columns + column % columns];
  }
};

template <class Element>
Matrix tabulate(std::int64_t rows, std::int64_t columns, const Element& element) {
  Matrix matrix{rows, columns};
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < columns; ++column) matrix.values[row * columns + column] = element(row, column);
  }
  return matrix;
}

/// Values from -1 to 1 that differ with the seed.
inline Matrix sample(std::int64_t rows, std::int64_t columns, int seed) {
  return tabulate(rows, columns, [&](int i, int j) { return std::sin(seed + 1.7 * i * i + 0.9 * j * (j + seed + i)); });
}

inline Matrix transposed(const Matrix& a) {
  return tabulate(a.columns, a.rows, [&](int i, int j) { return a(j, i); });
}

inline Matrix product(const Matrix& a, const Matrix& b) {
  return tabulate(a.rows, b.columns, [&](int i, int j) {
    double sum = 0;
    for (int k = 0; k < a.columns; ++k) sum += a(i, k) * b(k, j);
    return sum;
  });
}

/// One column, which holds each row's sum of term(row, column).
template <class Term>
Matrix row_sums(const Matrix& shape, const Term& term) {
  return product(tabulate(shape.rows, shape.columns, term), tabulate(shape.columns, 1, [](int, int) { return 1.0; }));
}

/// NaN is never close.
inline bool is_close(const Matrix& found, const Matrix& expected) {
  if (found.values.size() != expected.values.size()) return false;
  for (std::size_t i = 0; i < found.values.size(); ++i) {
    if (!(std::abs(found.values[i] - expected.values[i]) < 1e-9)) return false;
  }
  return true;
}

/// Gives the process an empty kernel cache and a tuning file of its own.
class Scratch {
 public:
  Scratch() {
    if (mkdtemp(directory_.data()) == nullptr) std::abort();
    setenv("EINFUSE_CACHE_DIR", directory_.c_str(), 1);
    setenv("EINFUSE_TUNING_FILE", tuning_file().c_str(), 1);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { std::filesystem::remove_all(directory_); }

  [[nodiscard]] const std::string& directory() const { return directory_; }
  [[nodiscard]] std::string tuning_file() const { return directory_ + "/winners.txt"; }

 private:
  std::string directory_ = std::filesystem::temp_directory_path() / "einfuse-released-XXXXXX";
};
