// The backward pass of a mixture of experts. It reads x and the upstream gradient through each row's token, and works
// out the hidden values again from the projections.
#include <array>

#include "api/backward.hpp"
#include "api/mixture.hpp"
#include "api/recipe.hpp"
#include "core/text.hpp"

namespace einfuse::api::mixture {
namespace {

class BackwardWriter {
 public:
  explicit BackwardWriter(const BackwardPass& pass)
      : pass_(pass),
        writer_(pass.writer),
        choices_(argument(kExperts).view().extents),
        rows_(choices_[0] * choices_[1]),
        hidden_(argument(kDown).view().extents[2]),
        upstream_(pass.upstream[kOutput].value()),
        groups_(selector(result(kEnds), segments(result(kEnds).view(), rows_))),
        tokens_(one_hot_of(by_rows(kTokens), choices_[0])),
        places_(one_hot_of(result(kPlaces), rows_)) {}

  void write(const std::string& activation) {
    const DType type = result(kProjections).view().type;
    const Part of_projections = writer_.made(type, {rows_, 2 * hidden_});
    through_hidden(activation, of_projections);
    if (const std::optional<Part>& gradient = gradient_of(kX)) {
      const Part each = writer_.made(gradient->view().type == DType::kF64 ? DType::kF64 : type,
                                     {rows_, argument(kX).view().extents[1]});
      writer_.add({"[segments]me,mn,enk->mk", {groups_, of_projections, argument(kGateUp)}}, {each});
      writer_.add({"[one_hot]tjm,mk->tk", {places_, each}}, {*gradient});
    }
    // The largest gradient comes last, when the temporary above is gone.
    if (const std::optional<Part>& gradient = gradient_of(kGateUp)) {
      writer_.add({"[segments]me,[rows]mt,mn,tk->enk", {groups_, tokens_, of_projections, argument(kX)}}, {*gradient});
    }
  }

 private:
  [[nodiscard]] const Part& argument(Argument which) const {
    return pass_.values[position_of(which, pass_.tape.values)];
  }
  [[nodiscard]] const std::optional<Part>& gradient_of(Argument which) const {
    return pass_.gradients[position_of(which, pass_.tape.values)];
  }
  [[nodiscard]] const Part& result(Result position) const { return pass_.values[pass_.tape.results[position]]; }

  static Part selector(const Part& integers, const ConstView& view) {
    return integers.viewed(view.extents, view.strides);
  }
  static Part one_hot_of(const Part& index, std::int64_t count) {
    return selector(index, one_hot(index.view(), count));
  }

  /// With one dimension for the rows in place of the first two. A saved array may come back with other strides.
  [[nodiscard]] Part by_rows(Result position) const {
    Part array = result(position);
    const ConstView& view = array.view();
    if (view.extents[0] > 1 && view.extents[1] > 1 && view.strides[0] != view.extents[1] * view.strides[1])
      array = dense_copy(array, view.type);
    auto [extents, strides] = std::pair(array.view().extents, array.view().strides);
    if (extents[1] > 1) strides[0] = strides[1];
    extents[0] = rows_;
    extents.erase(extents.begin() + 1);
    strides.erase(strides.begin() + 1);
    return array.viewed(std::move(extents), std::move(strides));
  }

  [[nodiscard]] Part dense_copy(const Part& array, DType type) const {
    Part copy = writer_.made(type, array.view().extents);
    writer_.add({"...->...", {array}}, {copy});
    return copy;
  }

  [[nodiscard]] Part weights_of_rows(DType type) const {
    const Part weights = dense_copy(argument(kWeights), type).viewed({rows_}, {1});
    Part sorted = writer_.made(type, {rows_});
    writer_.add({"[rows]mc,c->m", {one_hot_of(by_rows(kOrder), rows_), weights}}, {sorted});
    return sorted;
  }

  /// One kernel gives the gradients of the projections and of the weights, and the weighted hidden values, which the
  /// gradient of `down` needs.
  void through_hidden(const std::string& activation, const Part& of_projections) {
    const Part projections = by_rows(kProjections);
    const DType type = projections.view().type;
    const DType wide = type == DType::kF64 ? type : DType::kF32;
    const auto half = [&](const Part& both, int position) { return both.narrowed(1, position * hidden_, hidden_); };
    PartEinsum product{"[segments]me,[rows]mt,tk,ekn->mn", {groups_, tokens_, upstream_, argument(kDown)}};
    product.inputs = {{"gate", half(projections, 0)}, {"weight", weights_of_rows(wide)}};
    std::vector<Part> outputs{half(of_projections, 1), half(of_projections, 0)};

    // With an extent of 1, the derivative would count the gate as broadcast.
    const ConstView matrix{.type = type, .extents = {2, 2}};
    const std::array up{Input{"up", matrix}};
    const std::string activated_gate = activated(activation, "gate[m,n]");
    const std::string text = activated_gate + " * acc * weight[m]";
    const Fusion forward("mn->mn", up, {text, true},
                         {{"gate", matrix}, {"weight", ConstView{.type = wide, .extents = {2}}}});
    epilogue::GradientRequest request{.inputs = {"gate"}, .upstream = {true}, .product_modes = {"m", "n"}};
    request.may_pass_upstream = false;
    const auto derivative = forward.gradient(std::move(request), {type});
    product.epilogue = derivative->epilogue;
    product.inputs.emplace_back(derivative->accumulator_name, half(projections, 1));
    const std::string hidden = concat(activated_gate, " * ", derivative->accumulator_name, "[m,n]");

    const std::optional<Part>& of_down = gradient_of(kDown);
    const std::optional<Part>& of_weights = gradient_of(kWeights);
    if (of_down) product.epilogue += concat(", ", hidden, " * weight[m]");
    if (of_down) outputs.push_back(writer_.made(type, {rows_, hidden_}));
    if (of_weights) product.epilogue += concat(", sum(", hidden, " * acc, n)");
    if (of_weights) outputs.push_back(writer_.made(wide, {rows_}));
    writer_.add(product, outputs);
    if (of_weights) writer_.add({"[one_hot]tjm,m->tj", {places_, outputs.back()}}, {*of_weights});
    if (of_down)
      writer_.add({"[segments]me,[rows]mt,tk,mn->ekn", {groups_, tokens_, upstream_, outputs[2]}}, {*of_down});
  }

  const BackwardPass& pass_;
  RoutineWriter& writer_;
  std::vector<std::int64_t> choices_;
  std::int64_t rows_;
  std::int64_t hidden_;
  Part upstream_;
  Part groups_;
  Part tokens_;
  Part places_;
};

}  // namespace

void Backward::operator()(const BackwardPass& pass) const { BackwardWriter(pass).write(activation); }

}  // namespace einfuse::api::mixture
