// NumPy's einsum syntax. The oracle parses nothing: each case also spells its spec out in full.
#include <array>

#include "conformance/harness/case.hpp"

namespace einfuse::conformance {
namespace {

struct Spelling {
  const char* spec;
  const char* meaning = "";
};

constexpr auto kSpellings = std::to_array<Spelling>({
    {"iij,jk->ik"},
    {"ijk,kl->il"},
    {"ij,jk,kl->il"},
    {"ji", "ji->ij"},
    {"ij,jk", "ij,jk->ik"},
    {"kj,ji", "kj,ji->ik"},
    {"aj,jB", "aj,jB->Ba"},
    {" i j , j k -> k i ", "ij,jk->ki"},
    {"ii", "ii->"},
    {"ii->i"},
    {"ijk->j"},
    {"ij->"},
    {",ij->ij"},
    {",->"},
    {"i,i", "i,i->"},
    {"iji,kjk->ik"},
    {"ij,kl->ik"},
    {"...ij,...jk", "abij,bjk->abik"},
    {"i...j,j...->...i", "iabj,jab->abi"},
    {"...ij,jk->ik", "abij,jk->ik"},
    {"...ii->...i", "aii->ai"},
    {"ij,ij,ij->ij"},
    {"ij,jk,ki->"},
    {"ai,bj,ijk,kl->abl"},
    {"i,j,k->kji"},
});

CONFORMANCE(Syntax, Spec, .variants = kSpellings.size()) {
  check({.spec = kSpellings.at(variant).spec,
         .meaning = kSpellings.at(variant).meaning,
         .extents = {{'a', 2}, {'b', 3}, {'B', 6}, {'i', 19}, {'j', 24}, {'k', 17}, {'l', 8}},
         .type = kF32,
         .values = integers(-2, 2)});
}

CONFORMANCE(Syntax, SizeOneBroadcasts, .variants = 3, .emulated = 0) {
  check({.spec = "bmk,bkn->bmn",
         .extents = {{'b', 3}, {'m', 40}, {'n', 24}, {'k', 16}},
         .operands = {{.ones = std::array{"b", "k", ""}.at(variant)}, {.ones = variant == 2 ? "bk" : ""}}});
}

CONFORMANCE(Syntax, EllipsisInTheEpilogue, .emulated = 0) {
  check({.spec = "...mk,nk->...mn",
         .meaning = "abmk,nk->abmn",
         .extents = {{'a', 2}, {'b', 3}, {'m', 20}, {'n', 24}, {'k', 16}},
         .epilogue = "acc * c[...,m,n] + d[...] - e[...,n]",
         .inputs = {{"c", "abmn"}, {"d", "mn"}, {"e", "bn"}},
         .expected = [](const Terms& t) { return t.acc * t["c"] + t["d"] - t["e"]; }});
}

CONFORMANCE(Syntax, EpilogueFollowsTheLastProduct, .emulated = 0) {
  check({.spec = "mi,ij,jn->mn",
         .extents = {{'m', 70}, {'i', 16}, {'j', 24}, {'n', 40}},
         .values = integers(-1, 1),
         .epilogue = "relu(acc + bias[n])",
         .inputs = {{"bias", "n"}},
         .expected = [](const Terms& t) { return relu(t.acc + t["bias"]); }});
}

// Thirteen modes of extent 2 in each operand, none of which merge, among as many of extent 1 as a tensor may have.
CONFORMANCE(Syntax, ManyModes, .emulated = 0) {
  const std::string unit_modes = "ABCDEFGHIJKLMNOPQRS";
  Case test{.spec = concat("aobpcqdresftg", unit_modes, ",thsirjqkplomn->nambldkcjeifhg")};
  for (char mode = 'a'; mode <= 't'; ++mode) test.extents[mode] = 2;
  for (const char mode : unit_modes) test.extents[mode] = 1;
  check(test);
}

}  // namespace
}  // namespace einfuse::conformance
