// The state of the running cluster, and the scheduler's services to the instructions.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <random>
#include <vector>

#include "machine/fault.hpp"
#include "machine/fibre.hpp"
#include "machine/launch.hpp"
#include "machine/shared_memory.hpp"

namespace einfuse::emulator {

inline constexpr int kLanes = 32;
inline constexpr int kWarpgroupThreads = 128;

struct Block;
struct Thread;

using WaitList = std::vector<Thread*>;

/// A thread's numbered asynchronous operations, which it commits in groups and retires in order.
class Groups {
 public:
  int issue() { return issued_++; }
  void commit() { ends_.push_back(issued_); }
  /// Retires all groups but the last `pending`, and returns the number of the first operation that is left.
  int retire(int pending) {
    if (const int surplus = static_cast<int>(ends_.size()) - pending; surplus > 0) {
      retired_ = ends_[surplus - 1];
      ends_.erase(ends_.begin(), ends_.begin() + surplus);
    }
    return retired_;
  }
  [[nodiscard]] int issued() const { return issued_; }
  [[nodiscard]] bool idle() const { return retired_ == issued_; }

 private:
  int issued_ = 0;
  int retired_ = 0;
  std::vector<int> ends_;
};

struct TmaStore {
  int number = 0;
  std::vector<SharedAddress> chunks;
};

struct SmallCopy {
  int number = 0;
  SharedAddress to = 0;
  int bytes = 0;
  std::array<u8, kChunkBytes> data{};
};

/// Registers that a wgmma in flight owns. Sums live in `values` meanwhile, and the registers themselves hold poison.
struct LentRegisters {
  void* address = nullptr;
  bool sums = false;
  int last_user = 0;
  std::vector<u32> values;
};

struct Warp {
  u32 runnable = 0;  ///< One bit per lane.
  int live = 0;
  u64 priority = 0;
  Thread* threads = nullptr;

  const char* instruction = nullptr;  ///< What the lanes in `gathered` have reached.
  WaitList gathered;
  std::array<void*, kLanes> operands{};
};

struct Thread {
  Fibre fibre;
  Block* block = nullptr;
  Warp* warp = nullptr;
  int index = 0;
  bool exited = false;
  const char* waits_for = "";
  i64 waits_at = -1;  ///< The number that completes `waits_for`, or -1.
  u32 waited_parity = 0;

  bool earlier_kernels_done = false;
  int registers = 0;
  int cluster_arrivals = 0;
  int cluster_waits = 0;

  Groups store_groups;
  std::vector<TmaStore> stores;
  Groups copy_groups;
  std::vector<SmallCopy> copies;
  Groups wgmma_groups;
  bool wgmma_fenced = false;
  std::vector<LentRegisters> lent;

  [[nodiscard]] int lane() const { return index % kLanes; }
};

struct Wgmma {
  WgmmaForm form;
  int issuers = 0;
  std::vector<SharedAddress> a_chunks;  ///< Empty if A is in registers.
  std::vector<SharedAddress> b_chunks;
  std::array<u32*, kWarpgroupThreads> sums{};
  std::array<std::array<u32, 4>, kWarpgroupThreads> a_registers{};
};

struct Warpgroup {
  int completed = 0;  ///< Also the number of the queue's first instruction.
  std::deque<Wgmma> queue;
  WaitList waiting;
};

struct NamedBarrier {
  int expected = 0;  ///< 0 for every thread that has not exited.
  int arrived = 0;
  bool any = false;       ///< Whether one of those that have arrived gave a flag.
  bool last_any = false;  ///< The same for those that it last released.
  WaitList waiting;
};

struct Mbarrier {
  SharedAddress address = 0;
  int arrivals = 0;
  int missing_arrivals = 0;
  i64 missing_bytes = 0;
  u32 phase = 0;
  const Thread* unpublished_by = nullptr;
  WaitList waiting{};
};

struct Block {
  u32 index = 0;
  int live = 0;
  std::vector<Thread> threads;
  std::vector<Warp> warps;
  std::vector<Warpgroup> warpgroups;
  SharedMemory shared;
  std::array<NamedBarrier, 16> barriers;
  std::deque<Mbarrier> mbarriers;
  int spare_registers = 0;
  WaitList waiting_for_registers;
};

struct Cluster {
  const Launch* launch = nullptr;
  std::vector<Block> blocks;
  std::mt19937_64 random;
  Completion completion = Completion::kLate;  ///< Never kMixed.
  std::vector<std::function<void()>> in_flight;
  std::vector<std::function<void()>> at_end;

  int barrier_phase = 0;
  int barrier_arrivals = 0;
  WaitList at_barrier;
};

/// Valid during run(). No thread is running while a copy lands.
struct Running {
  Cluster* cluster = nullptr;
  Thread* thread = nullptr;
};
extern constinit Running running;

inline Cluster& this_cluster() { return *running.cluster; }
inline Thread& this_thread() { return *running.thread; }
inline Block& this_block() { return *running.thread->block; }

/// Pauses the running thread until the list is woken. A deadlock's report quotes `what` and `at`.
void wait_on(WaitList& list, const char* what, i64 at = -1);
void wake(WaitList& list);
/// Lets other warps run first.
void yield();
/// Runs `land` now or later, as the cluster's mode of completion decides.
void complete_asynchronously(std::function<void()> land);

void require_capability(int least, const char* instruction);
/// The block of this rank in the cluster. Fails if there is none, or if it has exited.
Block& peer(u32 rank);
/// Checks the running thread's access and returns where the bytes lie.
u8* global_bytes(GlobalAddress address, i64 bytes, Access access);

/// Waits for every lane of the warp to reach `instruction`. Returns true in one lane, which may then use all lanes'
/// operands until it next pauses.
bool gather_warp(const char* instruction, void* operands);

/// Fails unless the barrier is ready for use by a copy or by another block.
Mbarrier& published_mbarrier(Block& block, SharedAddress address);
Mbarrier& mbarrier_at(Block& block, SharedAddress address);
void arrive(Mbarrier& barrier);
void count_bytes(Mbarrier& barrier, i64 bytes);
std::string describe_wait(const Thread& thread);

// What a thread's exit sets off.
void leave_warp(Thread& thread);
void leave_barriers(Thread& thread);
void land_copies(Thread& thread, int end);

}  // namespace einfuse::emulator
