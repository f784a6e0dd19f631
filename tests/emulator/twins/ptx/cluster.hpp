// The emulator's twin of device/ptx/cluster.hpp, which documents each function.
#pragma once

#include "instructions.hpp"

namespace einfuse::device::ptx {

inline void cluster_arrive() { machine::cluster_arrive(); }
inline void cluster_wait() { machine::cluster_wait(); }

inline void send_to_block(u32 rank, SharedAddress address, const Vector<u32, 4>& bits, SharedAddress barrier) {
  machine::send_to_block(rank, address, &bits, sizeof(bits), barrier);
}

}  // namespace einfuse::device::ptx
