#include "conformance/harness/trial.hpp"

#include <algorithm>
#include <cstdlib>

#include <iostream>
#include "api/prepared.hpp"
#include "conformance/harness/arrays.hpp"
#include "conformance/harness/codes.hpp"
#include "cuda/devices.hpp"
#include "cuda/driver/stream.hpp"
#include "reference/contraction.hpp"

namespace einfuse::conformance {
namespace {

bool forces_hopper(std::string_view options) { return options.find("family=sm90") != std::string_view::npos; }

Field field_of(const HostScalar& scalar, Accuracy accuracy) {
  Field field = scalar.real;
  field.integer = scalar.kind == HostScalar::Kind::kBool || scalar.kind == HostScalar::Kind::kInteger;
  field.accuracy = accuracy;
  return scalar.kind == HostScalar::Kind::kComplex ? complex_of(field, scalar.imag) : field;
}

/// From left to right, keeping the modes that are still needed.
Field contract_all(const std::vector<Field>& operands, const std::string& output, DType type, Precision precision) {
  if (operands.size() == 1) return contract(operands[0], 1, output, type, precision);
  Field product = operands[0];
  for (std::size_t i = 1; i < operands.size(); ++i) {
    std::string needed = output;
    for (std::size_t later = i + 1; later < operands.size(); ++later) needed += operands[later].modes;
    std::string kept = common_frame(product, operands[i]).modes;
    std::erase_if(kept, [&](char mode) { return needed.find(mode) == std::string::npos; });
    product = contract(product, operands[i], i + 1 == operands.size() ? output : kept, type, precision);
  }
  return product;
}

}  // namespace

std::optional<Value> Views::value(std::string_view name) const {
  const auto input = std::ranges::find(inputs, name, &Input::name);
  return input == inputs.end() ? std::nullopt : std::optional(input->value);
}

std::optional<ConstView> Views::array(std::string_view name) const {
  const std::optional<Value> input = value(name);
  return input ? std::optional(*input->array()) : std::nullopt;
}

std::string options_with(const std::string& own) {
  const char* const variable = std::getenv("EINFUSE_TEST_OPTIONS");  // NOLINT(concurrency-mt-unsafe)
  // What is forced on another family need not suit this one.
  if (forces_hopper(own) && variable != nullptr && std::string_view(variable).find("family=") != std::string::npos)
    return own;
  std::string options = own;
  for (std::string_view rest = variable == nullptr ? "" : variable; !rest.empty();) {
    const std::string_view option = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(option.size() + 1, rest.size()));
    if (concat(",", own).find(concat(",", option.substr(0, option.find('=')), "=")) != std::string::npos) continue;
    options += concat(options.empty() ? "" : ",", option);
  }
  return options;
}

Trial::Trial(Case test, Device device) : test_(std::move(test)), device_(device) {
  const Subscripts subscripts = subscripts_of(test_);
  test_.operands.resize(subscripts.operands.size());
  for (std::size_t i = 0; i < test_.operands.size(); ++i) {
    test_.operands[i].name = concat("operand ", i);
    test_.operands[i].modes = subscripts.operands[i];
    if (test_.operands[i].coded) std::ranges::move(tables_of(test_.operands[i]), std::back_inserter(tables_));
  }
  test_.options = options_with(test_.options);
  make_arrays();
}

void Trial::place(std::size_t number, const ArraySpec& spec, Array array) {
  if (number == entries_.size()) {
    entries_.push_back({spec, array, Resident(array, device_)});
    return;
  }
  Entry& entry = entries_[number];
  std::ranges::copy(array.bytes, entry.now.host().bytes.begin());
  entry.now.upload();
  entry.before = std::move(array);
}

std::vector<std::size_t> Trial::tables_of_operand(const ArraySpec& operand) const {
  std::vector<std::size_t> found;
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    if (entries_[i].spec.name.starts_with(operand.name + " ")) found.push_back(i);
  }
  return found;
}

DType Trial::type_of_operands() const {
  std::optional<DType> plain;
  bool are_fp8 = true;
  for (std::size_t i = 0; i < test_.operands.size(); ++i) {
    if (test_.operands[i].selects != Selects::kNothing) continue;
    const DType type = entries_[i].before.type;
    are_fp8 &= reference::is_fp8(type);
    if (!test_.operands[i].coded) plain = plain ? promoted(*plain, type) : type;
  }
  return plain.value_or(are_fp8 ? kE4M3 : kF32);
}

Terms Trial::terms() const {
  const DType operand_type = type_of_operands();
  DType widest_result = test_.results.empty() ? test_.type : kE5M2;
  for (const ArraySpec& result : test_.results) {
    const DType type = result.type.value_or(test_.type);
    if (unit_roundoff(type) < unit_roundoff(widest_result)) widest_result = type;
  }
  const Accuracy accuracy = accuracy_of(operand_type, widest_result);

  Terms terms;
  for (std::size_t i = 0; i < test_.operands.size() + test_.inputs.size(); ++i) {
    const Entry& entry = entries_[i];
    Field field;
    if (entry.spec.selects != Selects::kNothing) {
      field = selection_of(test_, entry.spec, entry.before);
    } else if (!entry.spec.coded) {
      field = entry.before.field(entry.spec.modes, accuracy);
      if (entry.spec.conjugated) field = conj(field);
    } else {
      std::vector<const Array*> tables;
      for (const std::size_t table : tables_of_operand(entry.spec)) tables.push_back(&entries_[table].before);
      field = decoded(test_, entry.spec, entry.before, tables);
      if (bytes_of(operand_type) > 1) field = cast(part_of(operand_type), field);
      field.accuracy = accuracy;
    }
    if (i < test_.operands.size()) {
      terms.operands.push_back(std::move(field));
    } else {
      terms.inputs[entries_[i].spec.name] = std::move(field);
    }
  }
  for (const auto& [name, scalar] : test_.scalars) terms.inputs[name] = field_of(scalar, accuracy);
  terms.acc = contract_all(terms.operands, subscripts_of(test_).output, operand_type, test_.precision);
  return terms;
}

void Trial::make_arrays() {
  Random seeds(test_.seed);
  std::size_t next = 0;
  for (const auto* list : {&test_.operands, &test_.inputs, &tables_}) {
    for (const ArraySpec& spec : *list) place(next++, spec, make_input(test_, spec, seeds.bits()));
  }
  expected_ = (test_.expected ? test_.expected(terms()) : Results(terms().acc)).fields;
  results_.clear();
  for (std::size_t i = 0; i < expected_.size(); ++i) {
    ArraySpec spec = i < test_.results.size() ? test_.results[i] : ArraySpec{};
    if (spec.name.empty()) {
      spec.name = concat("result ", i);
      if (spec.modes.empty()) {
        spec.modes = subscripts_of(test_).output;
        std::erase_if(spec.modes, [&](char mode) { return expected_[i].modes.find(mode) == std::string::npos; });
      }
      place(next++, spec, make_output(test_, spec, expected_[i]));
    }
    const auto entry = std::ranges::find(entries_, spec.name, [](const Entry& known) { return known.spec.name; });
    results_.push_back(entry - entries_.begin());
    entries_.at(results_.back()).written = true;
  }
}

void Trial::reseed(std::uint64_t seed) {
  test_.seed = seed;
  make_arrays();
}

Views Trial::views(void* stream) {
  Views views{
      .settings = {.precision = test_.precision, .batch_invariant = test_.batch_invariant, .options = test_.options},
      .stream = stream};
  std::size_t next = 0;
  for (const ArraySpec& spec : test_.operands) {
    ConstView& view = views.operands.emplace_back(entries_[next++].now.view());
    if (spec.selects == Selects::kSegments) view = segments(view, test_.extents.at(spec.modes.front()));
    if (spec.selects == Selects::kOneHot) view = one_hot(view, test_.extents.at(spec.modes.back()));
    if (spec.conjugated) view = einfuse::conj(view);
    if (!spec.coded) continue;
    const std::vector<std::size_t> tables = tables_of_operand(spec);
    Quantization quantization{.scales = entries_[tables[0]].now.view(), .format = spec.coded->format};
    if (spec.coded->zeros) quantization.zeros = entries_[tables[1]].now.view();
    for (const char mode : spec.modes)
      quantization.block.push_back(spec.coded->block.contains(mode) ? spec.coded->block.at(mode) : 1);
    view = quantized(view, quantization);
  }
  for (const ArraySpec& input : test_.inputs) views.inputs.push_back({input.name, entries_[next++].now.view()});
  for (const auto& [name, scalar] : test_.scalars) views.inputs.push_back({name, scalar});
  return views;
}

Call Trial::call(void* stream) {
  const Views given = views(stream);
  if (test_.call) return test_.call(given);
  return Call::einsum(test_.spec, given.operands, {test_.epilogue, given.inputs, given.settings, stream});
}

std::vector<View> Trial::outputs() {
  std::vector<View> views;
  for (const std::size_t entry : results_) views.push_back(entries_[entry].now.view());
  return views;
}

void Trial::prepare() {
  plan_.emplace(call(), outputs());
  workspace_.emplace(plan_->workspace_bytes(), device_);
  if (on_gpu() && plan_->explain().find(test_.explained) == std::string::npos) {
    fail(concat("the plan lacks \"", test_.explained, "\"\n", describe()));
  }
}

void Trial::run(void* stream) {
  if (!plan_) prepare();
  plan_->run(call(stream), outputs(), plan_->workspace_bytes() == 0 ? nullptr : workspace_->data());
}

void Trial::verify() {
  if (on_gpu()) cuda::synchronize(device_.index);
  std::string faults;
  for (Entry& entry : entries_) {
    if (const auto position = stray_change(entry.before, entry.now.download(), entry.written)) {
      faults += concat("a stray write changed the buffer of ", entry.spec.name, " at element ", *position, "\n");
    }
  }
  if (workspace_ && !workspace_->margin_intact()) faults += "a stray write went past the workspace\n";
  verdicts_.clear();
  for (std::size_t i = 0; i < results_.size(); ++i) {
    Entry& entry = entries_[results_[i]];
    const Verdict& verdict = verdicts_.emplace_back(compare(entry.now.host(), entry.spec.modes, expected_[i]));
    if (verdict.wrong == 0) continue;
    faults += concat("result ", i, ": ", verdict.wrong, " of ", verdict.checked, " are wrong\n", verdict.examples);
  }
  if (!faults.empty()) fail(faults + describe());
}

std::string Trial::describe() const {
  std::string text = concat("case \"", test_.spec, "\"");
  for (const auto& [mode, extent] : test_.extents) text += concat(" ", mode, "=", extent);
  text += concat(", epilogue \"", test_.epilogue, "\", options \"", test_.options, "\", seed ", test_.seed);
  for (const auto& [name, scalar] : test_.scalars) text += concat(", ", name, " ", scalar.real);
  for (const Entry& entry : entries_) {
    const Array& array = entry.before;
    text += concat("\n  ", entry.spec.name, ": ", array.type, "[", entry.spec.modes, "], strides (",
                   join(array.strides, ", "), "), address % 16 = ", array.origin * bytes_of(array.type) % 16);
  }
  return plan_ ? concat(text, "\n", plan_->explain()) : text;
}

void check(const Case& test) {
  if (on_gpu() && forces_hopper(test.options) && cuda::describe_device(backend().device.index).capability != 90) {
    skip("the case is for Hopper's kernels");
    return;
  }
  Trial trial(test);
  if (backend().prints_plans) {
    std::cout << trial.describe() << '\n' << api::dump_plans(trial.call(), trial.outputs());
    return;
  }
  try {
    trial.run();
    trial.verify();
  } catch (const std::exception& error) {
    fail(concat(error.what(), "\n", trial.describe()));
  }
}

void check_rows_keep_their_bits(Case test, const std::vector<std::int64_t>& row_counts) {
  std::vector<double> known;
  for (const std::int64_t rows : row_counts) {
    test.extents['m'] = rows;
    Trial trial(test);
    trial.run();
    trial.verify();
    std::vector<double> values;
    for (const std::int64_t position : trial.result().positions()) values.push_back(trial.result().get(position));
    expect(std::equal(known.begin(), known.end(), values.begin()), "the first rows have changed\n" + trial.describe());
    known = std::move(values);
  }
}

}  // namespace einfuse::conformance
