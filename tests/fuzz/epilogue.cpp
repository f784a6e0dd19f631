// Any epilogue is refused with an Error, or gives the right values and gradients.
#include <map>

#include "epilogue/lexer.hpp"
#include "trial.hpp"

namespace {

using einfuse::DType;
using einfuse::fuzz::kSeedBytes;
using einfuse::fuzz::Trial;
using einfuse::reference::Shape;

bool mentions(std::string_view text, char name) {
  const auto is_in_name = [&](std::size_t at) {
    return at < text.size() && einfuse::epilogue::is_name(std::string{'a', text[at]});
  };
  for (std::size_t at = text.find(name); at != std::string_view::npos; at = text.find(name, at + 1)) {
    if (!is_in_name(at - 1) && !is_in_name(at + 1)) return true;
  }
  return false;
}

class Shaper {
 public:
  explicit Shaper(einfuse::reference::Random& random) : random_(random) {
    const bool is_huge = random.chance(0.08);
    for (const char mode : {'a', 'i', 'k', 'm', 'n'}) {
      extents_[mode] = is_huge ? (std::int64_t{1} << random.integer(0, 26)) + random.integer(0, 1)
                               : random.pick({1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 5, 17, 0});
    }
    extents_['g'] = random.pick({1, 2, 2, 2, 2, 3});
  }

  Shape shape_of(std::string_view modes) {
    Shape shape;
    for (const char mode : modes) shape.push_back(random_.chance(0.03) ? 1 : extents_.at(mode));
    return shape;
  }

 private:
  einfuse::reference::Random& random_;
  std::map<char, std::int64_t> extents_;
};

/// Those of the inputs that the text mentions, since an unused one is an error. mutator.cpp writes the same names.
std::vector<einfuse::Input> inputs_for(Trial& trial, Shaper& shaper) {
  std::vector<einfuse::Input> inputs;
  const auto offer_array = [&](char name, std::string_view modes, DType type) {
    if (mentions(trial.text(), name)) inputs.push_back({{name}, trial.array(type, shaper.shape_of(modes))});
  };
  const auto offer_number = [&](char name, const einfuse::HostScalar& number) {
    if (mentions(trial.text(), name)) inputs.push_back({{name}, number});
  };
  offer_array('b', "n", trial.any_type());
  offer_array('c', "mgn", trial.operand_type());
  offer_array('d', "nn", trial.any_type());
  offer_array('e', "", trial.any_type());
  offer_array('p', "mn", DType::kBool);
  offer_array('r', "mn", trial.operand_type());
  offer_array('t', "m", DType::kI64);
  offer_array('w', "ng", trial.any_type());
  offer_number('q', trial.random().chance(0.5));
  offer_number('s', trial.random().pick({0.0, 2.0, -1.0, 0.5, 1e300}));
  offer_number('u', {1, -2});
  offer_number('z', trial.random().pick<std::int64_t>({0, 1, -3, INT64_MAX, INT64_MIN}));
  return inputs;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size < kSeedBytes) return 0;
  struct Contraction {
    std::string spec;
    std::vector<std::string_view> operands;
  };
  Trial trial(data, size);
  const auto [spec, modes] = trial.random().pick<Contraction>({{"mk,gnk->mgn", {"mk", "gnk"}},
                                                               {"...mk,gnk->...mgn", {"amk", "gnk"}},
                                                               {"gmk,gkn->mgn", {"gmk", "gkn"}},
                                                               {"mk,kng->nmg", {"mk", "kng"}},
                                                               {"mi,ik,gnk->mgn", {"mi", "ik", "gnk"}},
                                                               {"mgnk->mgn", {"mgnk"}},
                                                               {"mgn->mgn", {"mgn"}}});
  Shaper shaper(trial.random());
  std::vector<einfuse::ConstView> operands;
  for (const std::string_view list : modes)
    operands.push_back(trial.array(trial.operand_type(), shaper.shape_of(list)));
  const einfuse::Settings settings{.batch_invariant = trial.random().chance(0.2)};
  trial.check(spec, operands, {std::string(trial.text()), inputs_for(trial, shaper), settings});
  return 0;
}
