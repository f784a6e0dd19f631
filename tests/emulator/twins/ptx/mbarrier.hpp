// The emulator's twin of device/ptx/mbarrier.hpp, which documents each function.
#pragma once

#include "instructions.hpp"

namespace einfuse::device::ptx {

inline void mbarrier_init(SharedAddress barrier, u32 arrivals) { machine::mbarrier_init(barrier, arrivals); }
inline void mbarrier_publish() { machine::mbarrier_publish(); }
inline void mbarrier_wait(SharedAddress barrier, u32 parity) { machine::mbarrier_wait(barrier, parity); }
inline void mbarrier_wait_for_cluster(SharedAddress barrier, u32 parity) { machine::mbarrier_wait(barrier, parity); }
inline void mbarrier_arrive(SharedAddress barrier) { machine::mbarrier_arrive(barrier, 0); }
inline void mbarrier_arrive_expecting(SharedAddress barrier, u32 bytes) { machine::mbarrier_arrive(barrier, bytes); }
inline void mbarrier_arrive_in(u32 rank, SharedAddress barrier) { machine::mbarrier_arrive_in(rank, barrier); }

}  // namespace einfuse::device::ptx
