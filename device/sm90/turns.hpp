// The order in which the two teams of a ping-pong kernel multiply.
#pragma once

#include "ptx/mbarrier.hpp"

namespace einfuse::device::sm90 {

/// Two teams of consumers take turns at the tensor cores: one multiplies while the other runs its epilogue.
class Turns {
 public:
  static constexpr int kBarrierBytes = 16;

  EF_DEVICE Turns(SharedAddress barriers, int team) : barriers_(barriers), team_(team), parity_(team == 0 ? 1 : 0) {}

  EF_DEVICE void initialise(int warps) const {
    ptx::mbarrier_init(barriers_, warps);
    ptx::mbarrier_init(barriers_ + 8, warps);
  }

  EF_DEVICE void take() {
    ptx::mbarrier_wait(barriers_ + 8 * team_, parity_);
    parity_ ^= 1;
  }

  EF_DEVICE void pass(int lane) const {
    if (lane == 0) ptx::mbarrier_arrive(barriers_ + 8 * (team_ ^ 1));
  }

 private:
  SharedAddress barriers_;
  int team_;
  u32 parity_;
};

}  // namespace einfuse::device::sm90
