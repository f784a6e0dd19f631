// Each rule that the machine enforces, broken by a small kernel.
#include <cmath>
#include <set>

#include "tests/bench.hpp"

namespace einfuse::emulator {
namespace {

using Rules = Bench;

/// Multiplies the first kibibytes of shared memory by themselves.
void issue_wgmma(f32 (&sums)[4]) {
  constexpr u64 kDescriptor = kBase >> 4 | u64{64} << 32 | u64{1} << 62;
  ptx::wgmma<device::f16, device::f16, 8, false, false>(sums, kDescriptor, kDescriptor, true);
  ptx::wgmma_commit();
}

#define EXPECT_FAULT(part, ...) EXPECT_TRUE(mentions(fault_of([&]([[maybe_unused]] int thread) __VA_ARGS__), part))

TEST_F(Rules, GlobalAccessesStayInTheirViews) {
  std::vector<u32> input(8);
  std::vector<u32> output(16);
  const GlobalAddress in = expose(input, false);
  const GlobalAddress out = global_address(output.data());
  views.push_back({out + 32, 4, {{2, -32}, {3, 4}}, true});
  EXPECT_FAULT("no fault", {
    ptx::store_global(out + 40, ptx::load_global<u32>(in + 28));
    ptx::store_global(out, ptx::load_global<u64>(in + 32, false));
    ptx::store_global(out + 12, 0, false);
  });
  EXPECT_FAULT("a read of 4 bytes of global memory lies outside", { ptx::load_global<u32>(in + 32); });
  EXPECT_FAULT("outside the call's outputs", { ptx::store_global(in, 0); });
  EXPECT_FAULT("at byte 8 of an array that spans 44", { ptx::store_global(out + 8, u64{0}); });
  EXPECT_FAULT("misaligned", { ptx::load_global<u64>(in + 4); });
  EXPECT_FAULT("lies outside", { ptx::copy_async<16>(kBase + 16 * thread, out); });
  const auto* map = encode(0, out, 4, {{4, 2}, {32}, {4, 2}});
  EXPECT_FAULT("a read of 16 bytes", { ptx::tma_load(kBase, map, {0, 0}, kBarrier); });
}

TEST_F(Rules, GlobalAccessesFollowTheWaitForEarlierKernels) {
  std::vector<u32> array(4);
  const GlobalAddress address = expose(array);
  const auto* map = encode(0, address, 4, {{4}, {}, {4}});
  launch.dependent = true;
  EXPECT_FAULT("before the wait for earlier kernels", { ptx::load_global<u32>(address); });
  EXPECT_FAULT("before the wait for earlier kernels", { ptx::tma_load(kBase, map, {0}, kBarrier); });
  EXPECT_FAULT("no fault", {
    ptx::wait_for_earlier_kernels();
    ptx::load_global<u32>(address);
  });
}

TEST_F(Rules, SharedMemoryIsBoundedAlignedAndStartsAsNan) {
  EXPECT_FAULT("outside the block's", { ptx::load_shared<u8>(kBase + launch.shared_bytes); });
  EXPECT_FAULT("outside the block's", { ptx::store_shared(kBase - 4, 0); });
  EXPECT_FAULT("misaligned", { ptx::load_shared<u64>(kBase + 4); });
  launch.blocks = 2;
  run_kernel([](int thread) {
    EXPECT_TRUE(std::isnan(ptx::load_shared<f32>(kBase + 4 * thread)));
    ptx::store_shared(kBase + 4 * thread, 0.0F);
  });
}

TEST_F(Rules, CopiesInFlightOwnTheirMemory) {
  std::vector<u32> array(32);
  const GlobalAddress address = expose(array);
  const auto* map = encode(0, address, 4, {{32}, {}, {32}});
  const auto load = [&] {
    start_barrier(1);
    ptx::tma_load(kBase, map, {0}, kBarrier);
  };
  const auto store = [&] {
    ptx::tma_store(kBase, map, {0});
    ptx::tma_commit_stores();
  };
  launch.threads = 1;
  EXPECT_FAULT("while a copy into it is in flight", {
    load();
    ptx::load_shared<u32>(kBase);
  });
  EXPECT_FAULT("while a copy into it is in flight", {
    ptx::copy_async<4>(kBase, address);
    ptx::wait_for_copies<0>();  // It was never committed.
    ptx::load_shared<u32>(kBase);
  });
  EXPECT_FAULT("the block exits while a copy", { load(); });
  EXPECT_FAULT("while a TMA store may still read it", {
    store();
    ptx::tma_wait_until_read<1>();
    ptx::store_shared(kBase, 0);
  });
  EXPECT_FAULT("exits before its TMA stores", { store(); });
  EXPECT_FAULT("no proxy fence", {
    ptx::fence_async_proxy();
    ptx::store_shared(kBase, 0);
    store();
  });
  launch.completion = Completion::kEarly;
  EXPECT_FAULT("no fault", { load(); });
}

TEST_F(Rules, BoxesFollowTheHardwaresRules) {
  std::vector<u32> array(32);
  const auto* map = encode(0, expose(array), 4, {{30}, {}, {32}});
  EXPECT_FAULT("not a multiple of 128", { ptx::tma_load(kBase + 64, map, {0}, kBarrier); });
  EXPECT_FAULT("starts 4 bytes into its rows", { ptx::tma_load(kBase, map, {1}, kBarrier); });
  EXPECT_FAULT("a tensor map of rank 1", { ptx::tma_load(kBase, map, {0, 0}, kBarrier); });
  EXPECT_FAULT("never encoded", { ptx::tma_prefetch_map(map + 1); });
  EXPECT_FAULT("negative coordinate", { ptx::tma_store(kBase, map, {-4}); });
  EXPECT_FAULT("end within a 16-byte chunk", { ptx::tma_store(kBase, map, {0}); });
}

TEST_F(Rules, TheEncoderRefusesWhatTheDriverRefuses) {
  const auto refusal = [&](GlobalAddress address, const MapShape& shape) -> std::string {
    try {
      encode(0, address, 2, shape);
    } catch (const Fault& fault) {
      return fault.what();
    }
    return "accepted";
  };
  EXPECT_EQ(refusal(16, {{u64{1} << 32, 2}, {(u64{1} << 40) - 16}, {64, 256}, 128}), "accepted");
  EXPECT_TRUE(mentions(refusal(8, {{8}, {}, {8}}), "address"));
  EXPECT_TRUE(mentions(refusal(16, {{8, 1, 1, 1, 1, 1}, {16, 16, 16, 16, 16}, {8, 1, 1, 1, 1, 1}}), "rank is 6"));
  EXPECT_TRUE(mentions(refusal(16, {{0}, {}, {8}}), "extent 0 is 0"));
  EXPECT_TRUE(mentions(refusal(16, {{8, 2}, {24}, {8, 1}}), "stride 1 is 24"));
  EXPECT_TRUE(mentions(refusal(16, {{8, 2}, {u64{1} << 40}, {8, 1}}), "stride 1"));
  EXPECT_TRUE(mentions(refusal(16, {{8, 2}, {16}, {8, 257}}), "not 1 to 256"));
  EXPECT_TRUE(mentions(refusal(16, {{8}, {}, {4}}), "not a multiple of 16"));
  EXPECT_TRUE(mentions(refusal(16, {{64}, {}, {64}, 64}), "more than the swizzle's"));
}

TEST_F(Rules, AWgmmaInFlightOwnsItsOperands) {
  launch.threads = 128;
  const auto fault_between = [&](const std::function<void(f32&)>& before, const std::function<void(f32&)>& during) {
    return fault_of([&](int) {
      f32 sums[4] = {};
      before(sums[0]);
      issue_wgmma(sums);
      during(sums[0]);
      ptx::wgmma_wait<0>();
    });
  };
  const auto fence = [](f32&) { ptx::wgmma_fence(); };
  const auto store = [](f32&) { ptx::store_shared(kBase, 0); };
  const auto nothing = [](f32&) {};
  EXPECT_EQ(fault_between(fence, [](f32& sum) { EXPECT_TRUE(std::isnan(sum)); }), "no fault");
  EXPECT_TRUE(mentions(fault_between(fence, [](f32& sum) { sum = 0; }), "the sums were written"));
  EXPECT_TRUE(mentions(fault_between(fence, store), "while a wgmma may still read it"));
  EXPECT_TRUE(mentions(fault_between(store, nothing), "no proxy fence"));
  EXPECT_TRUE(mentions(fault_between(nothing, nothing), "no wgmma.fence"));
  EXPECT_FAULT("exits with a wgmma in flight", {
    f32 sums[4] = {};
    ptx::wgmma_fence();
    issue_wgmma(sums);
  });
  EXPECT_FAULT("issue different wgmmas", {
    f32 sums[4] = {};
    ptx::wgmma_fence();
    ptx::wgmma<f32, f32, 8, false, false>(sums, kBase >> 4, kBase >> 4, thread < 64);
    ptx::sync_block();
  });
}

TEST_F(Rules, MbarriersAreInitialisedAndCounted) {
  EXPECT_FAULT("not initialised", { ptx::mbarrier_wait(kBarrier, 1); });
  EXPECT_FAULT("was overwritten", {
    start_barrier(1);
    ptx::store_shared(kBarrier + 4, 0);
    ptx::mbarrier_arrive(kBarrier);
  });
  EXPECT_FAULT("more than its 1 arrivals", {
    start_barrier(1);
    ptx::mbarrier_arrive_expecting(kBarrier, 16);
  });
  EXPECT_FAULT("before its initialisation is published", {
    ptx::mbarrier_init(kBarrier, 1);
    ptx::mbarrier_arrive_in(0, kBarrier);
  });
}

TEST_F(Rules, ABlockOutlivesItsPeersAccesses) {
  launch.blocks = launch.cluster = 2;
  const auto arrive_in_peer = [] {
    start_barrier(32);
    ptx::mbarrier_arrive_in(1 - ptx::block_index(), kBarrier);
  };
  EXPECT_FAULT("which has exited", { arrive_in_peer(); });
  EXPECT_FAULT("no fault", {
    arrive_in_peer();
    ptx::mbarrier_wait(kBarrier, 0);
  });
  EXPECT_FAULT("no block of rank 2", { ptx::mbarrier_arrive_in(2, kBarrier); });
}

TEST_F(Rules, ADeadlockSaysWhoWaitsOnWhat) {
  launch.threads = 96;
  const std::string report = fault_of([](int thread) {
    start_barrier(2);
    if (thread == 0) ptx::mbarrier_arrive_expecting(kBarrier, 64);
    if (thread < 32) ptx::mbarrier_wait(kBarrier, 0);
    if (thread < 64) ptx::sync_named<64>(3);
  });
  EXPECT_EQ(report,
            "emulated kernel kernel: deadlock\n"
            "  block 0, threads 0 to 31: wait for the mbarrier at offset 65536 with parity 0; its phase 0 lacks 1 of 2 "
            "arrivals and 64 bytes\n"
            "  block 0, threads 32 to 63: wait for barrier 3\n"
            "  block 0, threads 64 to 95: have exited");
}

TEST_F(Rules, WarpsStayTogetherAndWithinTheirRegisters) {
  EXPECT_FAULT("has diverged", { thread == 0 ? ptx::sync_warp() : void(ptx::shuffle(0, 0)); });
  EXPECT_FAULT("at a shuffle", {
    if (thread > 0) ptx::shuffle(0, 0);
  });
  launch.threads = 384;
  EXPECT_FAULT("no fault", { thread < 128 ? ptx::give_registers<40>() : ptx::take_registers<232>(); });
  EXPECT_FAULT("a register count of 240", { thread < 128 ? ptx::give_registers<40>() : ptx::take_registers<240>(); });
}

TEST_F(Rules, OlderGpusLackNewerInstructions) {
  launch.capability = 86;
  EXPECT_FAULT("needs sm_90", { ptx::cluster_arrive(); });
  EXPECT_FAULT("needs sm_89", {
    f32 sums[4] = {};
    ptx::mma<device::e4m3, device::e4m3>(sums, {}, {});
  });
}

TEST_F(Rules, TheSeedDecidesTheOrderOfThreads) {
  launch.threads = 128;
  launch.blocks = 3;
  std::vector<int> orders[2];
  for (auto& order : orders) run_kernel([&](int thread) { order.push_back(128 * ptx::block_index() + thread); });
  EXPECT_EQ(orders[0], orders[1]);
  std::set<int> first_threads;
  for (std::size_t at = 0; at < orders[0].size(); at += 384) first_threads.insert(orders[0][at]);
  EXPECT_GT(first_threads.size(), 6);
}

}  // namespace
}  // namespace einfuse::emulator
