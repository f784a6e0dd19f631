// Seeded random contractions. A variant fixes the structure, and runs it at several sizes.
// EINFUSE_TEST_SEED chooses another set.
#include <cstdlib>

#include "conformance/harness/case.hpp"

namespace einfuse::conformance {
namespace {

Random random_for(int variant, std::uint64_t family) {
  const char* const seed = std::getenv("EINFUSE_TEST_SEED");  // NOLINT(concurrency-mt-unsafe)
  return Random(Random((seed == nullptr ? 0 : std::stoull(seed) << 32) + (family << 16) + variant).bits());
}

std::string some_of(Random& random, std::string modes, double probability) {
  std::erase_if(modes, [&](char) { return !random.chance(probability); });
  return modes;
}

Layout random_layout(Random& random, const std::string& modes, bool written) {
  Layout layout{.order = random.chance(0.3) ? random.shuffled(modes) : ""};
  if (random.chance(0.5)) {
    layout.pitch_bytes = 16;
    return layout;
  }
  layout.padding = random.pick({0, 0, 1, 3, 8});
  layout.offset = random.pick({0, 0, 1, 2, 5});
  layout.step = random.pick({1, 1, 1, 2});
  layout.reversed = some_of(random, modes, 0.2);
  if (!written) layout.repeated = some_of(random, modes, 0.1);
  return layout;
}

/// Gives the modes extents of at least 2 whose product is near `budget`.
void draw_extents(Random& random, const std::string& modes, std::int64_t budget, Extents& extents) {
  std::size_t left = modes.size();
  for (const char mode : random.shuffled(modes)) {
    std::int64_t extent = --left == 0 ? random.integer(budget / 2, budget) : random.integer(2, 9);
    if (extent > 8 && random.chance(0.5)) extent -= extent % 8;
    extents[mode] = std::max<std::int64_t>(extent, 2);
    budget /= extents[mode];
  }
}

void add_epilogue(Random& random, const std::string& output, Case& test) {
  const std::string full = random.shuffled(output);
  const std::string part = some_of(random, full, 0.5);
  const auto subscripted = [](const char* name, const std::string& modes) {
    return modes.empty() ? std::string(name) : concat(name, "[", join(modes, ","), "]");
  };
  const ArraySpec c{"c", full, random.pick({test.type, kF32}), random_layout(random, full, false)};
  const ArraySpec d{"d", part, test.type, random_layout(random, part, false)};
  switch (random.integer(0, 2)) {
    case 0:
      test.epilogue = concat("relu(acc + ", subscripted("d", part), ")");
      test.inputs = {d};
      test.expected = [](const Terms& t) { return relu(t.acc + t["d"]); };
      break;
    case 1:
      test.epilogue = concat("acc * ", subscripted("d", part), " - ", subscripted("c", full));
      test.inputs = {c, d};
      test.expected = [](const Terms& t) { return t.acc * t["d"] - t["c"]; };
      break;
    default:
      break;
  }
}

/// Reduces over some of the output's modes, in narrow parts, so that small problems have several.
void add_reduction(Random& random, const std::string& output, Case& test) {
  const std::string over = random.shuffled(output).substr(0, random.pick({1, 1, 1, 2}));
  const std::string list = join(over, ", ");
  const char mode = over.front();
  const std::string part = mode + some_of(random, output.substr(0, output.find(mode)), 0.5);
  std::string kept = output;
  std::erase_if(kept, [&](char other) { return over.find(other) != std::string::npos; });
  const bool full = random.chance(0.5);
  test.epilogue = concat("x = where(index(", mode, ") != 1, acc, d[", join(part, ","), "]); return ",
                         full ? concat("x - max(x, ", list, ")") : "x", ", sum(x, ", list, ")");
  test.inputs = {{"d", part, test.type, random_layout(random, part, false)}};
  test.results = {test.results[0], {.type = kF32, .layout = random_layout(random, kept, true)}};
  test.expected = [=](const Terms& t) {
    const Field x = where(equal(t.index(mode), 1), t["d"], t.acc);
    return Results{full ? x - max(x, over) : x, sum(x, over)};
  };
  test.batch_invariant = random.chance(0.3);
  if (on_gpu()) test.options = "part=32";
}

void check_contraction(Random random, bool reduces) {
  const std::string batch = std::string("bcd").substr(0, random.pick({0, 0, 1, 1, 2}));
  const std::string m = std::string("mop").substr(0, random.pick({0, 1, 1, 1, 2, 2, 3}));
  const std::string n = std::string("nqr").substr(0, random.pick({0, 1, 1, 1, 2, 2, 3}));
  const std::string k = std::string("kij").substr(0, random.pick({0, 1, 1, 1, 2, 2, 3}));
  const std::string a = random.shuffled(batch + m + k);
  const std::string b = random.shuffled(batch + n + k);
  const std::string output = random.shuffled(batch + m + n);

  Case test{.spec = concat(a, ",", b, "->", output), .type = random.pick({kF16, kF16, kBF16, kF32, kF32, kF64})};
  test.precision = random.pick({Precision::kHighest, Precision::kTf32});
  test.operands = {{.layout = random_layout(random, a, false)}, {.layout = random_layout(random, b, false)}};
  test.results = {{.type = random.pick({test.type, test.type, kF32}), .layout = random_layout(random, output, true)}};
  if (reduces && !output.empty()) {
    add_reduction(random, output, test);
  } else {
    add_epilogue(random, output, test);
  }
  // Other extents may call for other kernels, which only the CPU has for free.
  for (std::int64_t size = 0; size < (on_gpu() ? 1 : 4); ++size) {
    draw_extents(random, batch, 5, test.extents);
    draw_extents(random, m, sized(90, random.pick({40, 300})), test.extents);
    draw_extents(random, n, sized(70, random.pick({40, 300})), test.extents);
    draw_extents(random, k, sized(80, random.pick({30, 200})), test.extents);
    if (size == 3 && !a.empty()) test.extents[a.front()] = random.integer(0, 1);
    test.seed = random.bits();
    check(test);
  }
}

// One operand in any layout, permuted and perhaps reduced: the work of the memory-source kernels.
CONFORMANCE(Random, Map, .variants = 32, .emulated = 8) {
  Random random = random_for(variant, 3);
  const std::string modes = std::string("abcde").substr(0, random.integer(1, 5));
  const std::string output = random.chance(0.5) ? random.shuffled(modes) : modes;
  const std::string reduced = variant % 2 == 0 ? "" : some_of(random, output, 0.4);
  Case test{.spec = concat(modes, "->", output), .type = random.pick({kF16, kBF16, kF32, kF64, kI8, kE4M3})};
  test.batch_invariant = random.chance(0.2);
  test.operands = {{.layout = random_layout(random, modes, false)}};
  std::string result = output;
  if (reduced.empty()) {
    add_epilogue(random, output, test);
  } else if (random.chance(0.5)) {
    std::erase_if(result, [&](char mode) { return reduced.find(mode) != std::string::npos; });
    test.epilogue = concat("sum(acc, ", join(reduced, ", "), ")");
    test.expected = [&](const Terms& t) { return sum(t.acc, reduced); };
  } else {
    test.epilogue = concat("x = acc + index(", modes.back(), "); x - min(x, ", join(reduced, ", "), ")");
    test.expected = [&](const Terms& t) {
      const Field x = t.acc + t.index(modes.back());
      return x - min(x, reduced);
    };
  }
  const DType stored = random.pick({size_of(test.type) == 1 ? kF16 : test.type, kF32});
  test.results = {{.type = stored, .layout = random_layout(random, result, true)}};
  draw_extents(random, modes, random.pick({3000, 20000, 60000}), test.extents);
  test.seed = random.bits();
  check(test);
}

// Any letters in any operand: diagonals, modes summed out of one operand, scalars, size-1 dimensions.
void check_network(Random random) {
  const std::string letters = "abcdEF";
  Case test{.type = random.pick({kF32, kF32, kF32, kF64}), .values = integers(-2, 2)};
  for (const char mode : letters) test.extents[mode] = random.integer(2, 7);
  std::vector<std::string> subscripts(random.integer(1, 4));
  std::string used;
  for (std::string& modes : subscripts) {
    for (std::int64_t rank = random.integer(0, 4); rank > 0; --rank) modes += letters[random.integer(0, 5)];
    std::string ones = some_of(random, modes, 0.2);
    std::erase_if(ones, [&](char mode) { return used.find(mode) == std::string::npos; });
    test.operands.push_back({.layout = random_layout(random, modes, false), .ones = ones});
    used += modes;
  }
  std::string output = random.shuffled(some_of(random, letters, 0.5));
  std::erase_if(output, [&](char mode) { return used.find(mode) == std::string::npos; });
  test.spec = concat(join(subscripts, ","), "->", output);
  test.results = {{.layout = random_layout(random, output, true)}};
  add_epilogue(random, output, test);
  check(test);
}

/// Each structure costs a GPU some compilations.
int structures_per_variant() { return on_gpu() ? 1 : 8; }

CONFORMANCE(Random, Contraction, .variants = 32, .emulated = 3) {
  for (int i = 0; i < structures_per_variant(); ++i) check_contraction(random_for(variant, 16 + i), false);
}

CONFORMANCE(Random, ReducedContraction, .variants = 24, .emulated = 2) {
  for (int i = 0; i < structures_per_variant(); ++i) check_contraction(random_for(variant, 48 + i), true);
}

CONFORMANCE(Random, Network, .variants = 10, .emulated = 0) {
  for (int i = 0; i < structures_per_variant(); ++i) check_network(random_for(variant, 32 + i));
}

}  // namespace
}  // namespace einfuse::conformance
