#include "cuda/jit/system.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstdio>
#include <cstdlib>

#include "core/text.hpp"

namespace einfuse::cuda {
namespace {

constexpr off_t kLargestFileBytes = off_t{1} << 28;

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  [[nodiscard]] int number() const { return number_; }

 private:
  int number_;
};

bool is_protected(const Descriptor& file, const struct stat& status) {
  struct statvfs mount{};
  if (fstatvfs(file.number(), &mount) == 0 && (mount.f_flag & ST_RDONLY) != 0) return true;
  return (status.st_uid == geteuid() || status.st_uid == 0) && (status.st_mode & S_IWOTH) == 0;
}

/// Repeats a read or a write until all the bytes have moved.
template <class Move, class Byte>
bool move_all(Move move, const Descriptor& file, Byte* bytes, std::size_t count) {
  while (count > 0) {
    const ssize_t moved = move(file.number(), bytes, count);
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) return false;
    bytes += moved;
    count -= moved;
  }
  return true;
}

void make_parent_directories(const std::string& path) {
  for (std::size_t end = path.find('/', 1); end != std::string::npos; end = path.find('/', end + 1)) {
    mkdir(path.substr(0, end).c_str(), S_IRWXU);
  }
}

}  // namespace

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::optional<std::string> read_file(const std::string& path, Trust trust) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (file.number() < 0 || fstat(file.number(), &status) != 0) return std::nullopt;
  if (!S_ISREG(status.st_mode) || status.st_size > kLargestFileBytes) return std::nullopt;
  if (trust == Trust::kProtectedFile && !is_protected(file, status)) return std::nullopt;
  std::string contents(status.st_size, '\0');
  if (!move_all(read, file, contents.data(), contents.size())) return std::nullopt;
  return contents;
}

bool write_file(const std::string& path, std::string_view contents) {
  make_parent_directories(path);
  std::string partial = concat(path, kPartialSuffix, "XXXXXX");
  const Descriptor file(mkostemp(partial.data(), O_CLOEXEC));
  if (file.number() < 0) return false;
  if (move_all(write, file, contents.data(), contents.size()) && std::rename(partial.c_str(), path.c_str()) == 0) {
    return true;
  }
  unlink(partial.c_str());
  return false;
}

std::optional<std::uint32_t> parse_count(std::string_view digits) {
  std::uint32_t count = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, count);
  return error == std::errc() && stop == end ? std::optional(count) : std::nullopt;
}

std::string checksum(std::string_view data) {
  std::uint64_t hash = 0xcbf29ce484222325;  // FNV-1a.
  for (const char byte : data) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  std::string digits;
  for (int shift = 60; shift >= 0; shift -= 4) digits += "0123456789abcdef"[(hash >> shift) & 15];
  return digits;
}

}  // namespace einfuse::cuda
