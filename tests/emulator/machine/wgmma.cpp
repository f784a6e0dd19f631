// Warpgroup matrix multiplication. An instruction is in flight from its first thread's issue to the first wait that
// covers it. Nothing may change its operands meanwhile, so it is computed once, at that wait.
#include <algorithm>
#include <cstring>
#include <tuple>

#include "machine/elements.hpp"
#include "machine/state.hpp"

namespace einfuse::emulator {
namespace {

constexpr int kRows = 64;
constexpr int kMostColumns = 256;
/// NaN as f32, and far from any likely sum as i32.
constexpr u32 kPoison = 0x7FDEAD01;

Warpgroup& this_warpgroup() {
  const int capability = this_cluster().launch->capability;
  if (capability != 90) fail("wgmma needs sm_90a, but the GPU is sm_", capability);
  const std::size_t number = this_thread().index / kWarpgroupThreads;
  if (number >= this_block().warpgroups.size()) fail("wgmma needs a whole warpgroup");
  return this_block().warpgroups[number];
}

void check_form(const WgmmaForm& form) {
  require_pair(form.a, form.b);
  const bool integer = is_integer(form.a);
  if (form.columns < 8 || form.columns > kMostColumns || form.columns % (integer && form.columns > 32 ? 16 : 8) != 0) {
    fail("no wgmma of ", name_of(form.a), " has ", form.columns, " columns");
  }
  if ((form.transpose_a || form.transpose_b) && size_of(form.a) != 2) fail("wgmma transposes only 16-bit operands");
  if (form.spelled == nullptr) return;
  const std::string meant = concat("m64n", form.columns, "k", kDepthBytes / size_of(form.a),
                                   integer ? ".s32." : ".f32.", name_of(form.a), ".", name_of(form.b));
  if (meant != form.spelled) fail("the kernel's source spells a wgmma ", meant, " as ", form.spelled);
}

/// The PTX manual's canonical layouts. K-major: chunk 2r + h is half h of row r's 32 bytes. MN-major: chunk 16j + k
/// holds rows 8j to 8j + 7 at depth k.
std::vector<SharedAddress> chunks_of(u64 descriptor, int rows, bool transposed) {
  if ((descriptor & ~0xC000'3FFF'3FFF'3FFF) != 0) fail("a matrix descriptor sets a reserved bit or a base offset");
  const auto field = [descriptor](int bit) { return static_cast<u32>(descriptor >> bit & 0x3FFF) * kChunkBytes; };
  const u32 start = field(0);
  const u32 leading = field(16);
  const u32 stride = field(32);
  const u32 span = std::array{16, 128, 64, 32}[descriptor >> 62];
  const u32 per_span = span / kChunkBytes;

  std::vector<SharedAddress> chunks(std::size_t{2} * rows);
  for (u32 chunk = 0; chunk < chunks.size(); ++chunk) {
    u32 offset = 0;
    if (transposed) {
      const u32 group = chunk / 16;
      const u32 depth = chunk % 16;
      offset = depth % 8 * span +
               (per_span == 1 ? group * stride + depth / 8 * leading
                              : group % per_span * kChunkBytes + group / per_span * leading + depth / 8 * stride);
    } else {
      const u32 row = chunk / 2;
      offset = row % 8 * span + row / 8 * stride + chunk % 2 * (per_span == 1 ? leading : kChunkBytes);
    }
    chunks[chunk] = swizzled(start + offset, span);
  }
  return chunks;
}

void begin(Wgmma& wgmma, const WgmmaForm& form, bool a_in_registers) {
  check_form(form);
  wgmma.form = form;
  if (!a_in_registers) wgmma.a_chunks = chunks_of(form.a_descriptor, kRows, form.transpose_a);
  wgmma.b_chunks = chunks_of(form.b_descriptor, form.columns, form.transpose_b);
  for (const auto* chunks : {&wgmma.a_chunks, &wgmma.b_chunks}) {
    for (const SharedAddress chunk : *chunks) {
      this_block().shared.begin_read(chunk, SharedMemory::Reader::kWgmma, this_thread().index);
    }
  }
}

/// An operand's values, as [depth][row].
using Operand = std::array<std::array<f32, kMostColumns>, kDepthBytes>;

void read_operand(const std::vector<SharedAddress>& chunks, Element type, bool transposed, Operand& values) {
  SharedMemory& memory = this_block().shared;
  const std::size_t per_chunk = kChunkBytes / size_of(type);
  for (std::size_t chunk = 0; chunk < chunks.size(); ++chunk) {
    f32* first = transposed ? &values[chunk % 16][chunk / 16 * 8] : &values[chunk % 2 * per_chunk][chunk / 2];
    decode(type, memory.at(chunks[chunk], kChunkBytes), kChunkBytes, first, transposed ? 1 : kMostColumns);
    memory.end_read(chunks[chunk], SharedMemory::Reader::kWgmma);
  }
}

void read_registers(const Wgmma& wgmma, Operand& values) {
  const int per_register = 4 / size_of(wgmma.form.a);
  for (int thread = 0; thread < kWarpgroupThreads; ++thread) {
    for (int at = 0; at < 4; ++at) {
      const int row = thread / kLanes * 16 + thread % kLanes / 4 + at % 2 * 8;
      const int depth = (thread % 4 + at / 2 * 4) * per_register;
      decode(wgmma.form.a, &wgmma.a_registers[thread][at], 4, &values[depth][row], kMostColumns);
    }
  }
}

void compute(const Wgmma& wgmma) {
  static Operand a;
  static Operand b;
  const WgmmaForm form = wgmma.form;
  if (wgmma.a_chunks.empty()) read_registers(wgmma, a);
  read_operand(wgmma.a_chunks, form.a, form.transpose_a, a);
  read_operand(wgmma.b_chunks, form.b, form.transpose_b, b);

  const int depth = kDepthBytes / size_of(form.a);
  const bool integer = is_integer(form.a);
  for (int row = 0; row < kRows; ++row) {
    std::array<f32, kMostColumns> products{};
    for (int k = 0; k < depth; k += 4) {
      for (int column = 0; column < form.columns; ++column) {
        products[column] += (a[k][row] * b[k][column] + a[k + 1][row] * b[k + 1][column]) +
                            (a[k + 2][row] * b[k + 2][column] + a[k + 3][row] * b[k + 3][column]);
      }
    }
    for (int quad = 0; quad < 4; ++quad) {
      u32* sums = wgmma.sums[row / 16 * kLanes + row % 8 * 4 + quad] + row % 16 / 8 * 2;
      for (int column = 2 * quad; column < form.columns; column += 8, sums += 4) {
        sums[0] = accumulated(form.add ? sums[0] : 0, products[column], integer);
        sums[1] = accumulated(form.add ? sums[1] : 0, products[column + 1], integer);
      }
    }
  }
}

void require_untouched(const LentRegisters& lent) {
  const auto* registers = static_cast<const u32*>(lent.address);
  u32 changes = 0;
  for (std::size_t at = 0; at < lent.values.size(); ++at)
    changes |= registers[at] ^ (lent.sums ? kPoison : lent.values[at]);
  if (changes != 0) fail(lent.sums ? "the sums" : "A's registers", " were written while a wgmma was in flight");
}

/// Returns where the registers' values lie until the instruction is complete.
u32* lend(void* address, int count, bool sums, int number) {
  Thread& thread = this_thread();
  const auto found = std::ranges::find(thread.lent, address, &LentRegisters::address);
  if (found != thread.lent.end()) {
    if (found->values.size() != count) fail("wgmmas of different shapes share registers in flight");
    if (!sums) require_untouched(*found);
    found->last_user = number;
    return found->values.data();
  }
  if (!thread.wgmma_fenced)
    fail("a wgmma takes registers with no wgmma.fence since they were last in the thread's hands");
  auto* registers = static_cast<u32*>(address);
  thread.lent.push_back({address, sums, number, {registers, registers + count}});
  if (sums) std::fill_n(registers, count, kPoison);
  return thread.lent.back().values.data();
}

void take_back_registers(Thread& thread, int end) {
  const auto complete = [end](const LentRegisters& lent) { return lent.last_user < end; };
  for (const LentRegisters& lent : thread.lent) {
    if (!complete(lent)) continue;
    require_untouched(lent);
    std::ranges::copy(lent.values, static_cast<u32*>(lent.address));
    thread.wgmma_fenced = false;
  }
  std::erase_if(thread.lent, complete);
}

auto compared_fields(const WgmmaForm& form) {
  return std::tie(form.a, form.b, form.columns, form.transpose_a, form.transpose_b, form.a_descriptor,
                  form.b_descriptor, form.add);
}

}  // namespace

namespace instructions {

void wgmma_fence() { this_thread().wgmma_fenced = true; }

void wgmma(const WgmmaForm& form, void* sums, const u32* a_registers) {
  Warpgroup& warpgroup = this_warpgroup();
  const int number = this_thread().wgmma_groups.issue();
  const std::size_t place = number - warpgroup.completed;
  if (place == warpgroup.queue.size()) begin(warpgroup.queue.emplace_back(), form, a_registers != nullptr);
  Wgmma& wgmma = warpgroup.queue[place];
  if (compared_fields(form) != compared_fields(wgmma.form)) fail("a warpgroup's threads issue different wgmmas");

  const int thread = thread_index() % kWarpgroupThreads;
  wgmma.sums[thread] = lend(sums, form.columns / 2, true, number);
  if (a_registers != nullptr) {
    std::copy_n(lend(const_cast<u32*>(a_registers), 4, false, number), 4, wgmma.a_registers[thread].begin());
  }
  if (++wgmma.issuers == kWarpgroupThreads) wake(warpgroup.waiting);
}

void wgmma_commit() { this_thread().wgmma_groups.commit(); }

void wgmma_wait(int pending) {
  Warpgroup& warpgroup = this_warpgroup();
  gather_warp("the rest of the warp at a wgmma wait", nullptr);
  const int end = this_thread().wgmma_groups.retire(pending);
  while (warpgroup.completed < end) {
    if (warpgroup.queue.front().issuers < kWarpgroupThreads) {
      wait_on(warpgroup.waiting, "the rest of the warpgroup to issue wgmma", warpgroup.completed);
      continue;
    }
    compute(warpgroup.queue.front());
    warpgroup.queue.pop_front();
    ++warpgroup.completed;
  }
  take_back_registers(this_thread(), end);
}

}  // namespace instructions
}  // namespace einfuse::emulator
