// ldmatrix, stmatrix and mma.sync. The lane that arrives last does the work of the whole warp.
#include <cmath>
#include <cstring>

#include "machine/elements.hpp"
#include "machine/state.hpp"

namespace einfuse::emulator {
namespace {

template <class Operands>
Operands& operands_of(int lane) {
  return *static_cast<Operands*>(this_thread().warp->operands[lane]);
}

struct MatrixMove {
  SharedAddress address;
  std::array<u16, 8> halves;
};

void move_matrices(int count, bool transposed, Access access) {
  SharedMemory& memory = this_block().shared;
  for (int matrix = 0; matrix < count; ++matrix) {
    for (int row = 0; row < 8; ++row) {
      const int giver = 8 * matrix + row;
      const SharedAddress address = operands_of<MatrixMove>(giver).address;
      u8* bytes = access == Access::kRead
                      ? memory.read(address, kChunkBytes)
                      : memory.write(address, kChunkBytes, this_thread().warp->threads[giver].index);
      for (int column = 0; column < 8; ++column, bytes += sizeof(u16)) {
        const int place = transposed ? 8 * column + row : 8 * row + column;
        u16& half = operands_of<MatrixMove>(place / 2).halves[2 * matrix + place % 2];
        if (access == Access::kRead) {
          std::memcpy(&half, bytes, sizeof(half));
        } else {
          std::memcpy(bytes, &half, sizeof(half));
        }
      }
    }
  }
}

template <class Register>
struct Fragments {
  Register* sums;
  const Register* a;
  const Register* b;
};

void multiply(Element a_type, Element b_type) {
  require_pair(a_type, b_type);
  const bool integer = is_integer(a_type);
  if (size_of(a_type) == 1 && !integer) require_capability(89, "mma.sync of FP8");
  const int per_register = 4 / size_of(a_type);
  f32 a[16][kDepthBytes];
  f32 b[kDepthBytes][8];
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto& fragments = operands_of<Fragments<u32>>(lane);
    for (int half = 0; half < 2; ++half) {
      const int k = (lane % 4 + 4 * half) * per_register;
      decode(a_type, &fragments.a[2 * half], 4, &a[lane / 4][k], 1);
      decode(a_type, &fragments.a[2 * half + 1], 4, &a[lane / 4 + 8][k], 1);
      decode(b_type, &fragments.b[half], 4, &b[k][lane / 4], 8);
    }
  }
  for (int row = 0; row < 16; ++row) {
    f32 products[8] = {};
    for (int k = 0; k < 8 * per_register; ++k) {
      for (int column = 0; column < 8; ++column) products[column] += a[row][k] * b[k][column];
    }
    for (int column = 0; column < 8; ++column) {
      u32& sum = operands_of<Fragments<u32>>(row % 8 * 4 + column / 2).sums[row / 8 * 2 + column % 2];
      sum = accumulated(sum, products[column], integer);
    }
  }
}

void multiply_f64(int rows, int depth) {
  if (rows == 16) require_capability(90, "mma.sync of 16 rows of f64");
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < 8; ++column) {
      f64& sum = operands_of<Fragments<f64>>(row % 8 * 4 + column / 2).sums[row / 8 * 2 + column % 2];
      for (int k = 0; k < depth; ++k) {
        sum = std::fma(operands_of<Fragments<f64>>(row % 8 * 4 + k % 4).a[k / 4 * 2 + row / 8],
                       operands_of<Fragments<f64>>(column * 4 + k % 4).b[k / 4], sum);
      }
    }
  }
}

}  // namespace

namespace instructions {

void load_matrices(SharedAddress address, u32* registers, int count, bool transposed) {
  MatrixMove move{address, {}};
  if (gather_warp("the rest of the warp at ldmatrix", &move)) move_matrices(count, transposed, Access::kRead);
  std::memcpy(registers, move.halves.data(), count * sizeof(u32));
}

void store_matrices(SharedAddress address, const u32* registers, int count, bool transposed) {
  require_capability(90, "stmatrix");
  MatrixMove move{address, {}};
  std::memcpy(move.halves.data(), registers, count * sizeof(u32));
  if (gather_warp("the rest of the warp at stmatrix", &move)) move_matrices(count, transposed, Access::kWrite);
}

void mma(Element a_type, Element b_type, void* sums, const u32* a, const u32* b) {
  Fragments<u32> fragments{static_cast<u32*>(sums), a, b};
  if (gather_warp("the rest of the warp at mma.sync", &fragments)) multiply(a_type, b_type);
}

void mma_f64(int rows, int depth, f64* sums, const f64* a, const f64* b) {
  Fragments<f64> fragments{sums, a, b};
  if (gather_warp("the rest of the warp at mma.sync of f64", &fragments)) multiply_f64(rows, depth);
}

}  // namespace instructions
}  // namespace einfuse::emulator
