#include "cuda/jit/nvrtc.hpp"

#include <algorithm>
#include "core/text.hpp"
#include "cuda/driver/shared_library.hpp"
#include "cuda/jit/headers.hpp"
#include "cuda/jit/system.hpp"
#include "einfuse/error.hpp"

namespace einfuse::cuda {
namespace {

constexpr int kOldestMajorVersion = 13;
constexpr const char* kLibraryName = "libnvrtc.so.13";
constexpr std::string_view kInstallNvrtc =
    "Install NVRTC 13 (pip install \"nvidia-cuda-nvrtc>=13,<14\", or the CUDA 13 toolkit), or set EINFUSE_NVRTC to "
    "the path of libnvrtc.so.13.";

/// The file of the program or library that holds `address`.
std::string file_of(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 && info.dli_fname != nullptr ? info.dli_fname : "";
}

/// With its final slash.
std::string directory_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

std::vector<std::string> places_to_look() {
  // In a Python package this code lies in site-packages/einfuse, beside NVIDIA's wheels.
  std::vector<std::string> places;
  if (const std::string own = directory_of(file_of(kLibraryName)); own.starts_with('/')) {
    places.push_back(concat(own, "../nvidia/cu13/lib/", kLibraryName));
  }
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const std::string root = environment(variable); !root.empty()) {
      places.push_back(concat(root, "/lib64/", kLibraryName));
    }
  }
  places.emplace_back(kLibraryName);
  places.push_back(concat("/usr/local/cuda/lib64/", kLibraryName));
  // Older versions are opened only so that the message can name them.
  places.emplace_back("libnvrtc.so.12");
  places.emplace_back("libnvrtc.so");
  return places;
}

void* open_library() {
  constexpr int kFlags = RTLD_NOW | RTLD_LOCAL;
  if (const std::string named = environment("EINFUSE_NVRTC"); !named.empty()) {
    if (void* library = dlopen(named.c_str(), kFlags)) return library;
    throw DeviceError(concat("EINFUSE_NVRTC names no usable library: ", loader_error(), ". ", kInstallNvrtc));
  }
  if (void* library = dlopen(kLibraryName, kFlags | RTLD_NOLOAD)) return library;
  for (const std::string& place : places_to_look()) {
    if (void* library = dlopen(place.c_str(), kFlags)) return library;
  }
  throw DeviceError(concat("a kernel must be compiled, but NVRTC was not found. ", kInstallNvrtc));
}

Nvrtc open_nvrtc() {
  void* library = open_library();
  Nvrtc calls;
  int major = 0;
  int minor = 0;
  bind_symbol(calls.get_version, library, "nvrtcVersion", kInstallNvrtc);
  calls.get_version(&major, &minor);
  calls.version = concat(major, ".", minor);
  calls.path = file_of(reinterpret_cast<const void*>(calls.get_version));
  if (major < kOldestMajorVersion) {
    throw DeviceError(concat(calls.path, " is NVRTC ", calls.version, ", which is too old. ", kInstallNvrtc));
  }
#define EINFUSE_BIND_CALL(member, symbol, parameters) bind_symbol(calls.member, library, #symbol, kInstallNvrtc);
  EINFUSE_NVRTC_CALLS(EINFUSE_BIND_CALL)
#undef EINFUSE_BIND_CALL

  // NVRTC opens its companion by name alone, which fails outside the loader's path unless it is already loaded.
  dlopen(concat(directory_of(calls.path), "libnvrtc-builtins.so.", calls.version).c_str(), RTLD_NOW | RTLD_LOCAL);
  return calls;
}

void require_target(const Nvrtc& calls, const std::string& architecture) {
  int count = 0;
  calls.count_targets(&count);
  std::vector<int> capabilities(count);
  calls.get_targets(capabilities.data());
  const auto is_target = [&](int capability) {
    return architecture == concat("sm_", capability) || architecture == concat("sm_", capability, "a");
  };
  if (std::ranges::any_of(capabilities, is_target)) return;
  throw DeviceError(
      concat(calls.path, " is NVRTC ", calls.version, ", which does not know this GPU's ", architecture,
             "; it knows sm_", join(capabilities, ", sm_"),
             ". Install a newer NVRTC (pip install --upgrade \"nvidia-cuda-nvrtc>=13,<14\", or a newer CUDA ",
             "toolkit), and set EINFUSE_NVRTC to it if another is found first."));
}

class Compilation {
 public:
  Compilation(const Nvrtc& calls, const KernelSource& source) : calls_(calls) {
    std::vector<const char*> names;
    std::vector<const char*> texts;
    for (const Header& header : device_headers().files) {
      names.push_back(header.name);
      texts.push_back(header.text);
    }
    const int status = calls_.create(&program_, source.text.c_str(), concat(source.name, ".cu").c_str(),
                                     static_cast<int>(names.size()), texts.data(), names.data());
    if (status != 0) throw DeviceError(concat("NVRTC cannot start on kernel ", source.name, ": error ", status, "."));
  }
  Compilation(const Compilation&) = delete;
  Compilation& operator=(const Compilation&) = delete;
  ~Compilation() { calls_.destroy(&program_); }

  /// Returns NVRTC's status.
  int run(const std::vector<std::string>& options) {
    std::vector<const char*> texts;
    texts.reserve(options.size());
    for (const std::string& option : options) texts.push_back(option.c_str());
    return calls_.compile(program_, static_cast<int>(texts.size()), texts.data());
  }

  [[nodiscard]] std::string image() const { return fetch(calls_.get_cubin_size, calls_.get_cubin); }
  [[nodiscard]] std::string log() const {
    std::string text = fetch(calls_.get_log_size, calls_.get_log);
    while (text.ends_with('\0')) text.pop_back();
    return text;
  }

 private:
  [[nodiscard]] std::string fetch(int (*get_size)(void*, std::size_t*), int (*get)(void*, char*)) const {
    std::size_t bytes = 0;
    if (get_size(program_, &bytes) != 0) return {};
    std::string data(bytes, '\0');
    return get(program_, data.data()) == 0 ? data : std::string();
  }

  const Nvrtc& calls_;
  void* program_ = nullptr;
};

}  // namespace

const Nvrtc& nvrtc() {
  static const Nvrtc& calls = *new Nvrtc(open_nvrtc());
  return calls;
}

std::vector<std::string> nvrtc_options(const std::string& architecture) {
  // NVRTC's own cache would start the driver and store each kernel a second time.
  return {"-arch=" + architecture, "-std=c++20", "--minimal", "-default-device", "--no-cache", "--ptxas-options=-v"};
}

Cubin compile_with_nvrtc(const KernelSource& source) {
  const Nvrtc& calls = nvrtc();
  require_target(calls, source.architecture);
  Compilation compilation(calls, source);
  const int status = compilation.run(nvrtc_options(source.architecture));
  Cubin cubin{.image = compilation.image(), .log = compilation.log(), .compiler = "NVRTC " + calls.version};
  if (status != 0 || cubin.image.empty()) {
    throw DeviceError(concat(cubin.compiler, " cannot compile kernel ", source.name, " for ", source.architecture,
                             " (error ", status, "). Set EINFUSE_DUMP_DIR to save its source.\n", cubin.log));
  }
  return cubin;
}

}  // namespace einfuse::cuda
