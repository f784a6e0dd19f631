// Block, named and cluster barriers, and mbarriers.
#include <cstring>
#include <utility>

#include "machine/state.hpp"

namespace einfuse::emulator {
namespace {

constexpr const char* kMbarrier = "the mbarrier at offset";
constexpr int kLargestCount = (1 << 20) - 1;
/// An mbarrier's 8 bytes hold this plus its number, so that any store over them shows.
constexpr u64 kMbarrierTag = 0x7FF9'BA77'0000'0000;

void release_if_complete(NamedBarrier& barrier, const Block& block) {
  if (barrier.arrived < (barrier.expected == 0 ? block.live : barrier.expected)) return;
  barrier.arrived = 0;
  barrier.last_any = std::exchange(barrier.any, false);
  wake(barrier.waiting);
}

void pass_barrier(int id, int expected, bool wait) {
  NamedBarrier& barrier = this_block().barriers[id];
  if (barrier.arrived > 0 && barrier.expected != expected) {
    fail("barrier ", id, " is used for ", expected, " and for ", barrier.expected, " threads at once");
  }
  barrier.expected = expected;
  ++barrier.arrived;
  release_if_complete(barrier, this_block());
  if (!wait) return;
  if (barrier.arrived > 0) {
    wait_on(barrier.waiting, "barrier", id);
  } else {
    yield();
  }
}

void release_if_complete(Cluster& cluster) {
  int live = 0;
  for (const Block& block : cluster.blocks) live += block.live;
  if (cluster.barrier_arrivals < live) return;
  cluster.barrier_arrivals = 0;
  ++cluster.barrier_phase;
  wake(cluster.at_barrier);
}

void advance_if_complete(Mbarrier& barrier) {
  if (barrier.missing_arrivals > 0 || barrier.missing_bytes != 0) return;
  barrier.missing_arrivals = barrier.arrivals;
  ++barrier.phase;
  wake(barrier.waiting);
}

/// A thread that completes a phase steps aside, so that those it releases can overtake it.
void arrive_and_yield(Mbarrier& barrier) {
  const u32 phase = barrier.phase;
  arrive(barrier);
  if (barrier.phase != phase) yield();
}

}  // namespace

Mbarrier& mbarrier_at(Block& block, SharedAddress address) {
  u64 bits = 0;
  std::memcpy(&bits, block.shared.at(address, sizeof(bits)), sizeof(bits));
  const u64 number = bits - kMbarrierTag;
  if (number >= block.mbarriers.size() || block.mbarriers[number].address != address) {
    fail(kMbarrier, " ", address - kSharedBase, " of block ", block.index, " is not initialised, or was overwritten");
  }
  return block.mbarriers[number];
}

Mbarrier& published_mbarrier(Block& block, SharedAddress address) {
  Mbarrier& barrier = mbarrier_at(block, address);
  if (barrier.unpublished_by != nullptr) {
    fail(kMbarrier, " ", address - kSharedBase, " of block ", block.index,
         " is used by a copy or another block before its initialisation is published");
  }
  return barrier;
}

void arrive(Mbarrier& barrier) {
  if (barrier.missing_arrivals-- == 0) {
    fail(kMbarrier, " ", barrier.address - kSharedBase, " gets more than its ", barrier.arrivals,
         " arrivals in one phase");
  }
  advance_if_complete(barrier);
}

void count_bytes(Mbarrier& barrier, i64 bytes) {
  barrier.missing_bytes -= bytes;
  advance_if_complete(barrier);
}

std::string describe_wait(const Thread& thread) {
  if (thread.exited) return "have exited";
  std::string text = concat("wait for ", thread.waits_for);
  if (thread.waits_at >= 0) text += concat(" ", thread.waits_at);
  if (thread.waits_for != kMbarrier) return text;
  const Mbarrier& barrier = mbarrier_at(*thread.block, kSharedBase + thread.waits_at);
  return concat(text, " with parity ", thread.waited_parity, "; its phase ", barrier.phase, " lacks ",
                barrier.missing_arrivals, " of ", barrier.arrivals, " arrivals and ", barrier.missing_bytes, " bytes");
}

void leave_barriers(Thread& thread) {
  NamedBarrier& whole_block = thread.block->barriers[0];
  if (whole_block.arrived > 0) release_if_complete(whole_block, *thread.block);
  Cluster& cluster = this_cluster();
  if (thread.cluster_arrivals > cluster.barrier_phase) --cluster.barrier_arrivals;
  if (cluster.barrier_arrivals > 0) release_if_complete(cluster);
}

namespace instructions {

void sync_block() { pass_barrier(0, 0, true); }

void named_barrier(int id, int threads, bool wait) {
  if (id < 1 || id > 15) fail("a named barrier's number is ", id, ", not 1 to 15");
  if (threads < kLanes || threads % kLanes != 0) fail("a named barrier counts ", threads, " threads, not whole warps");
  // The hardware counts warps, so one warp's lanes never fall into different rounds of a barrier.
  gather_warp("the rest of the warp at a named barrier", nullptr);
  pass_barrier(id, threads, wait);
}

bool any_at_named_barrier(int id, int threads, bool flag) {
  NamedBarrier& barrier = this_block().barriers.at(id);
  barrier.any |= flag;
  named_barrier(id, threads, true);
  return barrier.last_any;
}

void cluster_arrive() {
  require_capability(90, "barrier.cluster");
  Thread& thread = this_thread();
  if (thread.cluster_arrivals++ != thread.cluster_waits) fail("a second arrival on the cluster barrier before a wait");
  ++this_cluster().barrier_arrivals;
  release_if_complete(this_cluster());
}

void cluster_wait() {
  Thread& thread = this_thread();
  if (++thread.cluster_waits != thread.cluster_arrivals) fail("a wait on the cluster barrier with no arrival");
  if (this_cluster().barrier_phase < thread.cluster_waits) wait_on(this_cluster().at_barrier, "the cluster barrier");
}

void mbarrier_init(SharedAddress barrier, u32 arrivals) {
  if (arrivals < 1 || arrivals > kLargestCount) fail("an mbarrier cannot count ", arrivals, " arrivals");
  Block& block = this_block();
  const u64 bits = kMbarrierTag + block.mbarriers.size();
  std::memcpy(block.shared.write(barrier, sizeof(bits), thread_index()), &bits, sizeof(bits));
  const int count = static_cast<int>(arrivals);
  block.mbarriers.push_back(
      {.address = barrier, .arrivals = count, .missing_arrivals = count, .unpublished_by = &this_thread()});
}

void mbarrier_publish() {
  require_capability(90, "fence.mbarrier_init");
  for (Mbarrier& barrier : this_block().mbarriers) {
    if (barrier.unpublished_by == &this_thread()) barrier.unpublished_by = nullptr;
  }
}

void mbarrier_wait(SharedAddress barrier, u32 parity) {
  if (parity > 1) fail("an mbarrier's parity is ", parity, ", not 0 or 1");
  Mbarrier& state = mbarrier_at(this_block(), barrier);
  this_thread().waited_parity = parity;
  // A thread that sleeps through two phases misses both, as on the hardware.
  while (state.phase % 2 == parity) wait_on(state.waiting, kMbarrier, barrier - kSharedBase);
}

void mbarrier_arrive(SharedAddress barrier, u32 expected_bytes) {
  Mbarrier& state = mbarrier_at(this_block(), barrier);
  state.missing_bytes += expected_bytes;
  if (state.missing_bytes > kLargestCount) fail("an mbarrier cannot expect ", state.missing_bytes, " bytes");
  arrive_and_yield(state);
}

void mbarrier_arrive_in(u32 rank, SharedAddress barrier) {
  require_capability(90, "mapa");
  arrive_and_yield(published_mbarrier(peer(rank), barrier));
}

}  // namespace instructions
}  // namespace einfuse::emulator
