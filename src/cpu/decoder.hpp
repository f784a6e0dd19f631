// Decodes a box of a coded operand.
#pragma once

#include "cpu/box.hpp"
#include "cpu/loops/loops.hpp"
#include "problem/executable.hpp"

namespace einfuse::cpu {

/// One thread's, for one plane.
class Decoder {
 public:
  Decoder(const Tensor& codes, Coding coding, DType operand_type, const Buffers& buffers, const Arguments& arguments);

  /// Writes the box's values as f32, densely over the modes of `order`.
  void decode(const Box& box, const Modes& order, float* to);

 private:
  /// Each takes the line that starts at `line_` and runs along the mode, which is -1 if the operand has none.
  void read_codes(int mode, std::int64_t length, float* to);
  void scale(int mode, std::int64_t length, float* values) const;

  Tensor codes_;
  Coding coding_;
  const std::byte* first_code_;
  std::vector<const std::byte*> first_entries_;
  std::vector<PointwiseLoop> to_f32_;  ///< For each table.
  PointwiseLoop decode_;
  PointwiseLoop narrow_ = nullptr;  ///< To the 16-bit type that the values are rounded to,
  PointwiseLoop widen_ = nullptr;   ///< and back.
  std::vector<std::int32_t> bits_;
  std::vector<std::int32_t> shifts_;
  Box line_;
};

}  // namespace einfuse::cpu
