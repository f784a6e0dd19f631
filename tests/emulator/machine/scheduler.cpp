// Runs a launch's clusters: chooses which warp goes next and when copies land, and reports deadlocks.
#include <algorithm>
#include <exception>
#include <mutex>
#include <numeric>
#include <utility>

#include "core/integers.hpp"
#include "machine/state.hpp"

namespace einfuse::emulator {

constinit Running running;

namespace {

std::exception_ptr first_fault;
/// Set while a deadlock is reported: a resumed thread then writes its call stack here and pauses for good.
std::string* requested_stack = nullptr;

void finish(Thread& thread) {
  if (!thread.store_groups.idle()) fail("the thread exits before its TMA stores have read their shared memory");
  if (!thread.wgmma_groups.idle()) fail("the thread exits with a wgmma in flight");
  land_copies(thread, thread.copy_groups.issued());
  thread.exited = true;
  Block& block = *thread.block;
  if (--block.live == 0 && block.shared.has_incoming()) {
    fail("the block exits while a copy into its shared memory is in flight");
  }
  leave_warp(thread);
  leave_barriers(thread);
}

void thread_main() {
  try {
    const Launch& launch = *this_cluster().launch;
    launch.kernel.entry(launch.parameter);
    finish(this_thread());
  } catch (...) {
    first_fault = std::current_exception();
  }
}

void resume(Thread& thread) {
  running.thread = &thread;
  thread.fibre.resume();
  running.thread = nullptr;
  if (first_fault) std::rethrow_exception(std::exchange(first_fault, nullptr));
}

void make_runnable(Thread& thread) { thread.warp->runnable |= 1U << thread.lane(); }

/// What the launch bounds leave each thread.
int registers_at_start(const Kernel& kernel) {
  const int share = (64 << 10) / std::max(1, kernel.most_threads * kernel.blocks_per_multiprocessor);
  return std::min(share, 255) / 8 * 8;
}

void start_block(Block& block, const Launch& launch, u32 index) {
  block.index = index;
  block.live = launch.threads;
  block.threads.assign(launch.threads, {});
  block.warps.assign(ceil_div(launch.threads, kLanes), {});
  block.warpgroups.resize(launch.threads / kWarpgroupThreads);
  for (Warpgroup& warpgroup : block.warpgroups) warpgroup.completed = 0;
  block.shared.reset(launch.shared_bytes, launch.threads);
  block.barriers = {};
  block.mbarriers.clear();
  block.spare_registers = 0;
  const int registers = registers_at_start(launch.kernel);
  for (int number = 0; number < launch.threads; ++number) {
    Thread& thread = block.threads[number];
    thread.block = &block;
    thread.warp = &block.warps[number / kLanes];
    thread.index = number;
    thread.registers = registers;
    thread.earlier_kernels_done = !launch.dependent;
    thread.fibre.start(static_cast<int>(index % launch.cluster) * launch.threads + number, thread_main);
    if (thread.warp->live++ == 0) thread.warp->threads = &thread;
    make_runnable(thread);
  }
}

/// Fixed priorities let one warp, or one whole block, get as far ahead of the others as the barriers allow.
enum class Order : u8 { kRandom, kByWarp, kByBlock };

Order draw_order(Cluster& cluster) {
  const auto order = static_cast<Order>(cluster.random() % 3);
  for (Block& block : cluster.blocks) {
    const u64 high_bits = order == Order::kByBlock ? cluster.random() << 32 : 0;
    for (Warp& warp : block.warps) warp.priority = high_bits | cluster.random() >> 32;
  }
  return order;
}

Warp* next_warp(Cluster& cluster, Order order) {
  Warp* best = nullptr;
  for (Block& block : cluster.blocks) {
    for (Warp& warp : block.warps) {
      if (warp.runnable == 0) continue;
      if (order == Order::kRandom) warp.priority = cluster.random();
      if (best == nullptr || warp.priority > best->priority) best = &warp;
    }
  }
  return best;
}

void run_lanes(Warp& warp, u64 shuffle) {
  const u32 lanes = std::exchange(warp.runnable, 0);
  for (u32 turn = 0; turn < kLanes; ++turn) {
    const u32 lane = (turn ^ shuffle) % kLanes;
    if ((lanes >> lane & 1) != 0) resume(warp.threads[lane]);
  }
}

void land_one(Cluster& cluster) {
  std::swap(cluster.in_flight[cluster.random() % cluster.in_flight.size()], cluster.in_flight.back());
  const std::function<void()> land = std::move(cluster.in_flight.back());
  cluster.in_flight.pop_back();
  land();
}

[[noreturn]] void report_deadlock(Cluster& cluster) {
  std::string report = "deadlock";
  for (Block& block : cluster.blocks) {
    for (auto first = block.threads.begin(); first != block.threads.end();) {
      const std::string state = describe_wait(*first);
      const auto end =
          std::find_if(first, block.threads.end(), [&](const Thread& other) { return describe_wait(other) != state; });
      report += concat("\n  block ", block.index, ", threads ", first->index, " to ", (end - 1)->index, ": ", state);
      if (!first->exited) {
        requested_stack = &report;
        resume(*first);
        requested_stack = nullptr;
      }
      first = end;
    }
  }
  fail(report);
}

void run_cluster(Cluster& cluster, u32 first_block) {
  const Launch& launch = *cluster.launch;
  for (u32 rank = 0; rank < launch.cluster; ++rank) start_block(cluster.blocks[rank], launch, first_block + rank);
  cluster.barrier_phase = cluster.barrier_arrivals = 0;
  cluster.completion =
      launch.completion == Completion::kMixed ? static_cast<Completion>(1 + cluster.random() % 3) : launch.completion;
  const Order order = draw_order(cluster);

  while (true) {
    Warp* warp = next_warp(cluster, order);
    const bool by_chance = cluster.completion == Completion::kRandom && cluster.random() % 4 == 0;
    if (!cluster.in_flight.empty() && (warp == nullptr || by_chance)) {
      land_one(cluster);
    } else if (warp != nullptr) {
      run_lanes(*warp, cluster.random());
    } else {
      break;
    }
  }
  if (std::ranges::any_of(cluster.blocks, &Block::live)) report_deadlock(cluster);
  for (const auto& land : std::exchange(cluster.at_end, {})) land();
}

}  // namespace

void run(const Launch& launch) {
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  Cluster cluster{
      .launch = &launch, .blocks = std::vector<Block>(launch.cluster), .random = std::mt19937_64(launch.seed)};
  std::vector<u32> order(launch.blocks / launch.cluster);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, cluster.random);
  running = {.cluster = &cluster};
  try {
    for (const u32 number : order) run_cluster(cluster, number * launch.cluster);
  } catch (const Fault& fault) {
    throw Fault(concat("emulated kernel ", launch.name, ": ", fault.what()));
  }
}

void throw_fault(const std::string& message) {
  if (!Fibre::inside()) throw Fault(message);
  throw Fault(
      concat("block ", this_block().index, ", thread ", this_thread().index, ": ", message, kernel_call_stack()));
}

void wait_on(WaitList& list, const char* what, i64 at) {
  Thread& thread = this_thread();
  thread.waits_for = what;
  thread.waits_at = at;
  list.push_back(&thread);
  thread.fibre.pause();
  if (requested_stack == nullptr) return;
  *requested_stack += kernel_call_stack();
  thread.fibre.pause();
}

void wake(WaitList& list) {
  for (Thread* thread : list) make_runnable(*thread);
  list.clear();
}

void yield() {
  make_runnable(this_thread());
  this_thread().fibre.pause();
}

void complete_asynchronously(std::function<void()> land) {
  if (this_cluster().completion == Completion::kEarly) {
    land();
  } else {
    this_cluster().in_flight.push_back(std::move(land));
  }
}

}  // namespace einfuse::emulator
