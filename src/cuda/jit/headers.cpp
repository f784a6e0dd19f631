#include "cuda/jit/headers.hpp"

#include <filesystem>
#include <map>
#include <vector>

#include "core/text.hpp"
#include "cuda/jit/system.hpp"
#include "einfuse/error.hpp"

namespace einfuse::cuda {
namespace {

class HeadersOnDisk {
 public:
  explicit HeadersOnDisk(const std::filesystem::path& directory) {
    std::error_code error;
    for (std::filesystem::recursive_directory_iterator file(directory, error), end; file != end;
         file.increment(error)) {
      if (file->path().extension() != ".hpp") continue;
      if (auto text = read_file(file->path(), Trust::kAnyFile)) {
        texts_[file->path().lexically_relative(directory)] = std::move(*text);
      }
    }
    if (texts_.empty()) {
      throw ValueError(concat("EINFUSE_DEVICE_SOURCES is \"", directory.native(),
                              "\", which holds no header. Name the device directory of a checkout, or unset it."));
    }
    for (const auto& [name, text] : texts_) {
      files_.push_back({name.c_str(), text.c_str()});
      digest_ = checksum(concat(digest_, name, "\n", text));
    }
  }

  [[nodiscard]] Headers view() const { return {files_, digest_}; }

 private:
  std::map<std::string, std::string> texts_;
  std::vector<Header> files_;
  std::string digest_;
};

}  // namespace

Headers device_headers() {
  static const HeadersOnDisk* const on_disk = []() -> const HeadersOnDisk* {
    const std::string directory = environment("EINFUSE_DEVICE_SOURCES");
    return directory.empty() ? nullptr : new HeadersOnDisk(directory);
  }();
  return on_disk != nullptr ? on_disk->view() : embedded_headers();
}

}  // namespace einfuse::cuda
