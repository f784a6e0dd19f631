// A program outside the project that uses the installed package.
#include <array>
#include <einfuse/einfuse.hpp>

int main() {
  const std::array<float, 6> x{1, 2, 3, 4, 5, 6};
  const std::array<float, 3> w{1, -1, 2};
  std::array<float, 2> y{-1, -1};
  einfuse::einsum("mk,nk->mn", {einfuse::view(x.data(), {2, 3}), einfuse::view(w.data(), {1, 3})},
                  {einfuse::view(y.data(), {2, 1})}, {.epilogue = "relu(acc - shift)", .inputs = {{"shift", 7.0}}});
  return y == std::array<float, 2>{0, 4} ? 0 : 1;
}
