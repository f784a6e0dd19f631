// einfuse._core: calls and plans over described arrays. _core.pyi documents it.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <bit>
#include <cstring>

#include <nanobind/stl/vector.h>
#include "api/prepared.hpp"
#include "arguments.hpp"
#include "calls.hpp"
#include "core/fork_guard.hpp"
#include "cpu/threads.hpp"
#include "cuda/driver/stream.hpp"
#include "einfuse/einfuse.hpp"
#include "interpreter.hpp"
#include "structure.hpp"
#include "tuning.hpp"

namespace einfuse::python {
namespace {

struct KeyedCall {
  Call call;
  nb::bytes key;
};

void raise_as(const char* name, const Error& error) {
  // A message may quote the user's text cut in the middle of a character.
  const auto size = static_cast<Py_ssize_t>(std::strlen(error.what()));
  const nb::object message = nb::steal(PyUnicode_DecodeUTF8(error.what(), size, "replace"));
  PyErr_SetObject(nb::module_::import_("einfuse._errors").attr(name).ptr(), message.ptr());
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const ValueError& error) {
    raise_as("ValueError", error);
  } catch (const TypeError& error) {
    raise_as("TypeError", error);
  } catch (const DeviceError& error) {
    raise_as("DeviceError", error);
  } catch (const Error& error) {
    raise_as("Error", error);
  }
}

std::vector<View> views_from(const nb::list& descriptions) {
  std::vector<View> views;
  views.reserve(descriptions.size());
  for (const nb::handle description : descriptions) views.push_back(view_from(description));
  return views;
}

void construct_call(KeyedCall* self, std::string_view function, const nb::dict& values, const nb::dict& attributes,
                    const nb::int_& stream) {
  Arguments arguments(function, values, attributes);
  Call call = call_from(arguments, address_from(stream));
  const std::string key = arguments.take_key();
  new (self) KeyedCall{std::move(call), nb::bytes(key.data(), key.size())};
}

nb::list results_of(const KeyedCall& self) {
  nb::list results;
  for (const ResultType& result : self.call.results()) {
    results.append(nb::make_tuple(static_cast<int>(result.type), tuple_of(result.extents)));
  }
  return results;
}

void construct_plan(Plan* self, const KeyedCall& call, const nb::list& outputs) {
  const std::vector<View> views = views_from(outputs);
  const Unlocked unlocked;
  new (self) Plan(call.call, views);
}

void run_plan(const Plan& self, const KeyedCall& call, const nb::list& outputs, const nb::int_& workspace) {
  const std::vector<View> views = views_from(outputs);
  void* const address = address_from(workspace);
  const Unlocked unlocked;
  const cpu::InterruptScope interrupts(check_signals);
  self.run(call.call, views, address);
}

void add_call(Precompiler& self, const KeyedCall& call, const nb::list& outputs) {
  const std::vector<View> views = views_from(outputs);
  const Unlocked unlocked;
  self.add(call.call, views);
}

int compile_kernels(const Precompiler& self, nb::handle progress) {
  const Unlocked unlocked;
  return self.compile(reporter(progress));
}

nb::tuple counters() {
  const CacheCounters counted = cache_counters();
  return nb::make_tuple(counted.memory_hits, counted.disk_hits, counted.compilations, counted.compile_seconds);
}

nb::tuple read_dlpack(const nb::ndarray<nb::ro>& array) {
  const std::vector<std::int64_t> extents(array.shape_ptr(), array.shape_ptr() + array.ndim());
  const std::vector<std::int64_t> strides(array.stride_ptr(), array.stride_ptr() + array.ndim());
  const nb::dlpack::dtype type = array.dtype();
  if (type.lanes != 1) throw nb::type_error("its elements are vectors");
  const nb::capsule owner(new nb::ndarray<nb::ro>(array),
                          [](void* held) noexcept { delete static_cast<nb::ndarray<nb::ro>*>(held); });
  return nb::make_tuple(std::bit_cast<std::uintptr_t>(array.data()), nb::make_tuple(type.code, type.bits),
                        tuple_of(extents), tuple_of(strides), owner);
}

nb::list type_names() {
  nb::list names;
  for (int type = 0; type <= static_cast<int>(DType::kC128); ++type) names.append(name_of(static_cast<DType>(type)));
  return names;
}

}  // namespace

NB_MODULE(_core, module) {
  nb::register_exception_translator(translate);
  // Cached plans live until the interpreter ends.
  nb::set_leak_warnings(false);
  // Daemon threads may still be inside calls then.
  Py_AtExit(stop_other_threads);

  nb::class_<KeyedCall>(module, "Call")
      .def("__init__", construct_call)
      .def_ro("key", &KeyedCall::key)
      .def("results", results_of)
      .def("warnings", [](const KeyedCall& self) { return api::warnings_of(self.call); })
      .def(
          "tune",
          [](const KeyedCall& self, const nb::list& outputs, int candidates, bool store, nb::handle progress) {
            return tuning_of(self.call, views_from(outputs), candidates, store, progress);
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("candidates", [](const KeyedCall& self, int count) { return candidates_of(self.call, count); })
      .def("dump_plans", [](const KeyedCall& self,
                            const nb::list& outputs) { return api::dump_plans(self.call, views_from(outputs)); })
      .def("anatomy", [](const KeyedCall& self) { return anatomy_of(self.call); })
      .def("derivative",
           [](const KeyedCall& self, bool accumulator, const nb::tuple& inputs, const nb::tuple& upstream) {
             return derivative_of(self.call, accumulator, inputs, upstream);
           });
  nb::class_<Plan>(module, "Plan")
      .def("__init__", construct_plan)
      .def("workspace_bytes", &Plan::workspace_bytes)
      .def("explain", &Plan::explain)
      .def("run", run_plan);
  nb::class_<Precompiler>(module, "Precompiler")
      .def(nb::init<std::string_view>(), nb::call_guard<Unlocked>())
      .def("add", add_call)
      .def("compile", compile_kernels, nb::arg().none());

  module.def("allow_compiling", allow_compiling, nb::arg().none());
  module.def("cache_counters", counters);
  module.def("read_dlpack", read_dlpack);
  module.def("synchronize", [](int device) {
    const Unlocked unlocked;
    cuda::synchronize(device, nullptr);
  });
  module.attr("TYPE_NAMES") = type_names();
  module.attr("VERSION") = kVersion;
}

}  // namespace einfuse::python
