// What the copy instructions do.
#include <array>
#include <numeric>

#include "tests/bench.hpp"

namespace einfuse::emulator {
namespace {

class Copies : public Bench {
 protected:
  /// The first `count` elements of shared memory after a TMA load.
  template <class Element, int kRank>
  std::vector<Element> loaded(const device::TensorMap* map, const int (&at)[kRank], int count, u32 offset = 0) {
    std::vector<Element> seen(count);
    launch.threads = 1;
    run_kernel([&](int) {
      start_barrier(1);
      ptx::mbarrier_arrive_expecting(kBarrier, count * sizeof(Element));
      ptx::tma_load(kBase + offset, map, at, kBarrier);
      ptx::mbarrier_wait(kBarrier, 0);
      for (int i = 0; i < count; ++i) seen[i] = ptx::load_shared<Element>(kBase + offset + i * sizeof(Element));
    });
    return seen;
  }
};

std::vector<u32> counting(int count) {
  std::vector<u32> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 1);
  return numbers;
}

TEST_F(Copies, SwizzlesPermuteChunksByTheirLineOfSharedMemory) {
  // The chunk that comes first in each 128-byte line, from the PTX manual's figures.
  const std::pair<u32, std::array<u32, 8>> patterns[] = {{0, {0, 0, 0, 0, 0, 0, 0, 0}},
                                                         {32, {0, 1, 0, 1, 0, 1, 0, 1}},
                                                         {64, {0, 1, 2, 3, 0, 1, 2, 3}},
                                                         {128, {0, 1, 2, 3, 4, 5, 6, 7}}};
  std::vector<u32> numbers = counting(256);
  const GlobalAddress address = expose(numbers);
  for (const auto& [span, first] : patterns) {
    const u32 row = span == 0 ? 16 : span;
    const auto* map = encode(0, address, 4, {{row / 4, 1024 / row}, {row}, {row / 4, 1024 / row}, int(span)});
    for (const u32 skipped_lines : {0, 3}) {
      const std::vector<u32> seen = loaded<u32>(map, {0, 0}, 256, skipped_lines * 128);
      for (u32 i = 0; i < 256; ++i) {
        ASSERT_EQ(seen[i], numbers[i ^ 4 * first[(i / 32 + skipped_lines) % 8]]) << span << " " << i;
      }
    }
  }
}

TEST_F(Copies, LoadsFillWithZeroOutsideTheTensor) {
  std::vector<u32> numbers = counting(14);
  const auto* map = encode(0, expose(numbers), 4, {{6, 2}, {32}, {4, 4}});
  EXPECT_EQ(loaded<u32>(map, {4, -1}, 16), (std::vector<u32>{0, 0, 0, 0, 5, 6, 0, 0, 13, 14, 0, 0, 0, 0, 0, 0}));
}

TEST_F(Copies, DimensionsMayOverlapAndComeInAnyOrder) {
  std::vector<u32> numbers = counting(64);
  const auto* map = encode(0, expose(numbers), 4, {{4, 2, 2, 3, 2}, {128, 16, 16, 0}, {4, 2, 1, 2, 1}});
  EXPECT_EQ(loaded<u32>(map, {0, 0, 1, 1, 1}, 16),
            (std::vector<u32>{9, 10, 11, 12, 41, 42, 43, 44, 13, 14, 15, 16, 45, 46, 47, 48}));
}

TEST_F(Copies, Tf32MapsRoundToNearestEven) {
  std::vector<u32> bits{0x3F801000, 0x3F803000, 0x3F801001, 0xFF800000};
  const auto* map = encode(0, expose(bits), 4, {{4}, {}, {4}, 0, true});
  EXPECT_EQ(loaded<u32>(map, {0}, 4), (std::vector<u32>{0x3F800000, 0x3F804000, 0x3F802000, 0xFF800000}));
}

TEST_F(Copies, StoresAreClipped) {
  std::vector<u32> out(16);
  const auto* map = encode(0, expose(out), 4, {{4, 2}, {32}, {8, 4}});
  run_kernel([&](int thread) {
    ptx::store_shared<u32>(kBase + 4 * thread, thread + 1);
    ptx::fence_async_proxy();
    ptx::sync_block();
    if (thread != 0) return;
    ptx::tma_store(kBase, map, {0, 0});
    ptx::tma_commit_stores();
    ptx::tma_wait_until_read<0>();
  });
  EXPECT_EQ(out, (std::vector<u32>{1, 2, 3, 4, 0, 0, 0, 0, 9, 10, 11, 12, 0, 0, 0, 0}));
}

TEST_F(Copies, MulticastsAndSendsReachTheClustersBlocks) {
  std::vector<u32> numbers = counting(64);
  const auto* map = encode(0, expose(numbers), 4, {{64}, {}, {32}});
  launch.blocks = launch.cluster = 2;
  run_kernel([&](int thread) {
    const u32 rank = ptx::block_index();
    start_barrier(1);
    if (thread == 0) {
      ptx::mbarrier_arrive_expecting(kBarrier, 256 + 16);
      ptx::tma_multicast(kBase + 128 * rank, map, {int(32 * rank)}, kBarrier, 0b11);
      ptx::send_to_block(1 - rank, kBase + 256, {{7, 8, 9, rank}}, kBarrier);
    }
    ptx::mbarrier_wait(kBarrier, 0);
    EXPECT_EQ(ptx::load_shared<u32>(kBase + 8 * thread), 2 * thread + 1);
    EXPECT_EQ(ptx::load_shared<u32>(kBase + 268), 1 - rank);
  });
}

TEST_F(Copies, SmallCopiesFillWithZeroAndCompleteByGroupOrBarrier) {
  std::vector<u32> numbers = counting(4);
  const GlobalAddress address = expose(numbers);
  run_kernel([&](int thread) {
    start_barrier(32);
    const SharedAddress mine = kBase + 32 * thread;
    ptx::copy_async<16>(mine, address, 8);
    ptx::commit_copies();
    ptx::copy_async<8>(mine + 16, address + 8);
    ptx::copy_async<4>(mine + 24, 0, 0);
    ptx::commit_copies();
    ptx::wait_for_copies<1>();
    EXPECT_EQ(ptx::load_shared<u64>(mine), 0x2'0000'0001);
    EXPECT_EQ(ptx::load_shared<u64>(mine + 8), 0);
    ptx::arrive_after_copies(kBarrier);
    ptx::mbarrier_wait(kBarrier, 0);
    EXPECT_EQ(ptx::load_shared<u64>(kBase + 16), 0x4'0000'0003);
    EXPECT_EQ(ptx::load_shared<u64>(kBase + 24), 0xFFFF'FFFF'0000'0000);
  });
}

TEST_F(Copies, MatricesMoveByRowOrByColumn) {
  run_kernel([](int lane) {
    const auto pair = [](u32 low, u32 high) { return low | high << 16; };
    const SharedAddress row = kBase + 16 * lane;
    u32 registers[4];
    for (int i = 0; i < 4; ++i) registers[i] = pair(64 * i + 2 * lane, 64 * i + 2 * lane + 1);
    ptx::store_matrices<4, false>(row, registers);
    ptx::store_matrices<4, true>(row + 512, registers);
    EXPECT_EQ(ptx::load_shared<u16>(row + 6), 8 * lane + 3);
    EXPECT_EQ(ptx::load_shared<u16>(row + 512 + 6), lane / 8 * 64 + 3 * 8 + lane % 8);
    u32 plain[2];
    u32 transposed[1];
    ptx::load_matrices<2, false>(row, plain);
    ptx::load_matrices<1, true>(row, transposed);
    EXPECT_EQ(plain[1], registers[1]);
    EXPECT_EQ(transposed[0], pair(lane % 4 * 16 + lane / 4, lane % 4 * 16 + 8 + lane / 4));
    EXPECT_EQ(ptx::shuffle_xor(lane, 5), lane ^ 5);
    EXPECT_EQ(ptx::shuffle(lane, 9), 9);
  });
}

}  // namespace
}  // namespace einfuse::emulator
