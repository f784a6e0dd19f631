#include "arguments.hpp"

#include <bit>

#include "einfuse/error.hpp"
#include "problem/problem.hpp"

namespace einfuse::python {
namespace {

std::vector<std::int64_t> integers_from(nb::handle tuple) {
  std::vector<std::int64_t> integers;
  const auto items = nb::cast<nb::tuple>(tuple);
  integers.reserve(items.size());
  for (const nb::handle item : items) integers.push_back(nb::cast<std::int64_t>(item));
  return integers;
}

bool is_array(nb::handle object) { return nb::isinstance<nb::tuple>(object); }

nb::handle find(const nb::dict& dictionary, const char* name) {
  PyObject* found = PyDict_GetItemString(dictionary.ptr(), name);
  return found != nullptr ? found : Py_None;
}

}  // namespace

void* address_from(nb::handle integer) { return std::bit_cast<void*>(nb::cast<std::uintptr_t>(integer)); }

View view_from(nb::handle description) {
  const auto fields = nb::cast<nb::tuple>(description);
  const int device = nb::cast<int>(fields[2]);
  return {.data = address_from(fields[0]),
          .type = static_cast<DType>(nb::cast<int>(fields[1])),
          .device = device < 0 ? Device::cpu() : Device::cuda(device),
          .extents = integers_from(fields[3]),
          .strides = integers_from(fields[4])};
}

nb::tuple tuple_of(const std::vector<std::int64_t>& numbers) {
  nb::list items;
  for (const std::int64_t number : numbers) items.append(number);
  return nb::tuple(items);
}

Arguments::Arguments(std::string_view function, nb::dict values, nb::dict attributes)
    : function_(function), values_(std::move(values)), attributes_(std::move(attributes)) {
  key_.reserve(512);
  note(function);
}

void Arguments::note(std::int64_t number) { key_.append(reinterpret_cast<const char*>(&number), sizeof number); }

void Arguments::note(std::string_view text) {
  note(static_cast<std::int64_t>(text.size()));
  key_.append(text);
}

void Arguments::reject(const char* name, std::string_view expected, nb::handle object) const {
  const std::string given = is_array(object) ? "an array" : nb::repr(object).c_str();
  throw TypeError(std::string(function_) + ": " + name + " must be " + std::string(expected) + ", not " + given);
}

Value Arguments::value_from(const char* name, nb::handle object) {
  note(name);
  if (is_array(object)) {
    View view = view_from(object);
    note(std::countr_zero(std::bit_cast<std::uintptr_t>(view.data) | Buffers::kLargestAlignmentClass));
    note(static_cast<int>(view.type));
    note(view.device.kind == Device::Kind::kCpu ? -1 : view.device.index);
    for (const auto* numbers : {&view.extents, &view.strides}) {
      note(static_cast<std::int64_t>(numbers->size()));
      for (const std::int64_t number : *numbers) note(number);
    }
    return ConstView{view.data, view.type, view.device, std::move(view.extents), std::move(view.strides)};
  }

  HostScalar scalar;
  if (std::int64_t whole = 0; PyBool_Check(object.ptr())) {
    scalar = object.is(Py_True);
  } else if (PyFloat_Check(object.ptr())) {
    scalar = PyFloat_AsDouble(object.ptr());
  } else if (PyComplex_Check(object.ptr())) {
    scalar = {PyComplex_RealAsDouble(object.ptr()), PyComplex_ImagAsDouble(object.ptr())};
  } else if (nb::try_cast(object, whole)) {
    scalar = whole;
  } else {
    reject(name, "an array or a number (an integer within 64 bits)", object);
  }
  note(-1 - static_cast<int>(scalar.kind));
  return scalar;
}

ConstView Arguments::array(const char* name) {
  const nb::handle object = find(values_, name);
  if (!is_array(object)) reject(name, "an array", object);
  return *value_from(name, object).array();
}

std::optional<ConstView> Arguments::optional_array(const char* name) {
  if (find(values_, name).is_none()) return std::nullopt;
  return array(name);
}

std::optional<Value> Arguments::optional_value(const char* name) {
  const nb::handle object = find(values_, name);
  if (object.is_none()) return std::nullopt;
  return value_from(name, object);
}

std::vector<Input> Arguments::all_values() {
  std::vector<Input> inputs;
  for (const auto [key, object] : values_) {
    const char* name = nb::borrow<nb::str>(key).c_str();
    inputs.push_back({name, value_from(name, object)});
  }
  return inputs;
}

nb::handle Arguments::attribute(const char* name) const { return find(attributes_, name); }

bool Arguments::flag(const char* name) {
  const nb::handle object = attribute(name);
  if (!object.is_none() && !PyLong_Check(object.ptr())) reject(name, "True or False", object);
  const bool value = PyObject_IsTrue(object.ptr()) == 1;
  note(value ? 1 : 0);
  return value;
}

double Arguments::real(const char* name) {
  double value = 0;
  if (!nb::try_cast(attribute(name), value)) reject(name, "a real number", attribute(name));
  return value;
}

std::int64_t Arguments::integer(const char* name) {
  std::int64_t value = 0;
  if (!nb::try_cast(attribute(name), value)) reject(name, "an integer", attribute(name));
  return value;
}

std::string Arguments::text(const char* name) {
  const nb::handle object = attribute(name);
  std::string value;
  if (!object.is_none()) {
    if (!nb::isinstance<nb::str>(object)) reject(name, "a string", object);
    Py_ssize_t size = 0;
    const char* characters = PyUnicode_AsUTF8AndSize(object.ptr(), &size);
    if (characters == nullptr) throw nb::python_error();
    value.assign(characters, size);
  }
  note(value);
  return value;
}

Settings Arguments::settings() {
  Settings settings{.batch_invariant = flag("batch_invariant"), .options = text("options")};
  if (const std::string precision = text("precision"); precision == "tf32") {
    settings.precision = Precision::kTf32;
  } else if (precision == "fast") {
    settings.precision = Precision::kFast;
  } else if (!precision.empty() && precision != "highest") {
    throw ValueError(std::string(function_) + ": precision is '" + precision + "'; use 'highest', 'tf32' or 'fast'");
  }
  if (const nb::handle types = attribute("out_dtype"); !types.is_none()) {
    for (const std::int64_t type : integers_from(types)) {
      settings.out_types.push_back(static_cast<DType>(type));
      note(type);
    }
  }
  note(static_cast<std::int64_t>(settings.out_types.size()));
  return settings;
}

}  // namespace einfuse::python
