#include "cuda/tuning/file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <ctime>
#include <filesystem>
#include <span>
#include <vector>

#include "core/cache.hpp"
#include "core/quoting.hpp"
#include "core/text.hpp"
#include "cuda/jit/disk_cache.hpp"
#include "cuda/jit/system.hpp"
#include "einfuse/error.hpp"

namespace einfuse::cuda {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHeading = "einfuse tuning ";
constexpr std::string_view kFormat = "1";
constexpr std::string_view kElsewhere = "set EINFUSE_TUNING_FILE to another path.";

std::atomic<std::uint64_t> updates = 0;

std::string last_system_error() { return std::generic_category().message(errno); }

constexpr std::string_view kBlanks = " \t\r";
constexpr std::size_t kMostNamedLines = 10;

/// Without the byte order mark and the blanks that an editor may have added.
std::string_view trimmed(std::string_view line) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  line.remove_prefix(std::min(line.find_first_not_of(kBlanks), line.size()));
  return line.substr(0, line.find_last_not_of(kBlanks) + 1);
}

/// Removes the first word from `rest`, and the blanks after it.
std::string_view take_word(std::string_view& rest) {
  const std::string_view word = rest.substr(0, rest.find_first_of(kBlanks));
  rest.remove_prefix(std::min(rest.find_first_not_of(kBlanks, word.size()), rest.size()));
  return word;
}

bool is_digest(std::string_view word) {
  return word.size() == 16 && word.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

/// Tabs may have become spaces, which a GPU's name has too, so the digest marks where that ends. Where no line break
/// follows, only a blank after the options shows that they were not cut short.
std::optional<std::pair<TuningFile::Key, TuningFile::Entry>> entry_in(std::string_view line, bool has_line_break) {
  const std::string_view whole = trimmed(line);
  std::string_view rest = whole;
  std::string_view digest;
  while (!rest.empty() && !is_digest(digest)) digest = take_word(rest);
  const std::string_view options = take_word(rest);
  if (options.empty() || (!has_line_break && options.end() == line.end())) return std::nullopt;
  const std::string_view gpu = trimmed(whole.substr(0, digest.data() - whole.data()));
  TuningFile::Entry entry{.options = std::string(options), .note = std::string(rest)};
  for (const std::string_view option : pieces_of(options, ',')) {
    if (pieces_of(option, '=').size() != 2) return std::nullopt;
  }
  if (gpu.empty()) return std::nullopt;
  return std::pair(TuningFile::Key(gpu, digest), std::move(entry));
}

/// Files may have been joined, so a heading can stand anywhere. It gives the format of the lines after it.
TuningFile::Contents decode(std::string_view text, const std::string& path) {
  TuningFile::Contents contents;
  const auto complain = [&](const auto&... fault) {
    contents.faults.push_back(concat("the tuning file \"", path, "\" ", fault..., ", or ", kElsewhere));
  };
  const std::vector<std::string_view> lines = pieces_of(text, '\n');
  std::optional<std::string_view> format;
  std::vector<std::size_t> damaged;
  for (std::size_t number = 1; number <= lines.size(); ++number) {
    const std::string_view line = trimmed(lines[number - 1]);
    if (line.empty() || line.starts_with('#')) continue;
    if (line.starts_with(kHeading)) {
      format = trimmed(line.substr(kHeading.size()));
      if (format == kFormat) continue;
      complain("has format ", printable(format->substr(0, 16)), " from line ", number,
               " on, but this einfuse knows format ", kFormat, ". Use the einfuse that wrote it");
    } else if (format.value_or(kFormat) == kFormat) {
      auto entry = format ? entry_in(lines[number - 1], number < lines.size()) : std::nullopt;
      if (entry) contents.entries.insert_or_assign(std::move(entry->first), std::move(entry->second));
      if (!entry) damaged.push_back(number);
    }
  }
  if (damaged.empty()) return contents;
  if (!format) {
    complain("does not begin with \"", kHeading, kFormat, "\" in UTF-8. Move it");
    return contents;
  }
  const std::size_t named = std::min(damaged.size(), kMostNamedLines);
  complain("is damaged in line ", join(std::span(damaged).first(named), ", line "),
           named < damaged.size() ? " and more" : "", ". The other lines serve. Remove what is damaged");
  return contents;
}

/// A file with no fault, less the lines for the key and with this entry at its end.
std::string edited(std::string_view text, const TuningFile::Key& key, const std::optional<TuningFile::Entry>& entry) {
  std::vector<std::string_view> lines = pieces_of(text, '\n');
  if (lines.back().empty()) lines.pop_back();
  std::erase_if(lines, [&](std::string_view line) {
    const auto held = entry_in(line, true);
    return held && held->first == key;
  });
  std::string result = lines.empty() ? "" : join(lines, "\n") + '\n';
  if (!entry) return result;
  if (std::ranges::none_of(lines, [](std::string_view line) { return trimmed(line).starts_with(kHeading); })) {
    result += concat(kHeading, kFormat, "\n");
  }
  std::string note = entry->note;
  std::ranges::replace_if(note, [](char letter) { return letter == '\t' || letter == '\n'; }, ' ');
  return concat(result, key.first, "\t", key.second, "\t", entry->options, "\t", note, "\n");
}

DeviceError cannot_write(const std::string& path, const std::string& reason) {
  return DeviceError{concat("cannot write the tuning file \"", path, "\": ", reason, ". Mend that, or ", kElsewhere)};
}

/// The right to replace a file. The lock lies on a second file, since replacing the first would shed it.
class WriteLock {
 public:
  explicit WriteLock(const std::string& path) {
    if (path.empty()) throw DeviceError("there is no home directory for the tuning file. Set EINFUSE_TUNING_FILE.");
    std::error_code error;
    const fs::path target = fs::weakly_canonical(fs::absolute(path, error), error);
    if (error) throw cannot_write(path, error.message());
    target_ = target;
    // The directory may be the kernel cache's, which is private.
    if (fs::create_directories(target.parent_path(), error)) chmod(target.parent_path().c_str(), S_IRWXU);
    for (const fs::path& part : {target.parent_path(), target}) {
      if (access(part.c_str(), W_OK) != 0 && errno != ENOENT) throw cannot_write(path, last_system_error());
    }
    descriptor_ = open(concat(target_, ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, DEFFILEMODE);
    if (descriptor_ < 0) throw cannot_write(path, last_system_error());
    while (flock(descriptor_, LOCK_EX) != 0) {
      if (errno == EINTR) continue;
      const std::string reason = last_system_error();
      close(descriptor_);
      throw cannot_write(path, reason);
    }
  }
  WriteLock(const WriteLock&) = delete;
  WriteLock& operator=(const WriteLock&) = delete;
  ~WriteLock() {
    // A forked child may share the descriptor, so closing alone would not unlock.
    flock(descriptor_, LOCK_UN);
    close(descriptor_);
  }

  /// The file, past any links.
  [[nodiscard]] const std::string& target() const { return target_; }

 private:
  std::string target_;
  int descriptor_ = -1;
};

}  // namespace

TuningFile TuningFile::from_environment() {
  if (std::string path = environment("EINFUSE_TUNING_FILE"); !path.empty()) return TuningFile(std::move(path));
  const std::string directory = DiskCache::from_environment().directory();
  return TuningFile(directory.empty() ? "" : directory + "/tuning.txt");
}

std::string TuningFile::text() const {
  if ((access(path_.c_str(), F_OK) != 0 && errno == ENOENT) || path_ == "/dev/null") return {};
  // An entry only chooses among the planner's own kernels, so anyone may have written it.
  if (std::optional<std::string> text = read_file(path_, Trust::kAnyFile)) return std::move(*text);
  throw DeviceError(concat("cannot read the tuning file \"", path_,
                           "\". Check that it is a regular file that you may read, or ", kElsewhere));
}

TuningFile::Contents TuningFile::read() const {
  try {
    return decode(text(), path_);
  } catch (const DeviceError& error) {
    return {.entries = {}, .faults = {error.what()}};
  }
}

std::shared_ptr<const TuningFile::Contents> TuningFile::current() const {
  // File systems stamp changes in steps of up to two seconds, so a file that is newer may change again unseen.
  constexpr std::time_t kSettledSeconds = 3;
  static auto& known = Cache<const Contents>::lasting(4);
  struct stat status{};
  const int failure = stat(path_.c_str(), &status) == 0 ? 0 : errno;
  einfuse::Key key;
  key.add_all(path_, failure, status.st_dev, status.st_ino, status.st_size, status.st_ctim.tv_sec,
              status.st_ctim.tv_nsec);
  if (auto contents = known.find(key)) return contents;
  const bool is_settled = std::abs(std::time(nullptr) - status.st_ctim.tv_sec) >= kSettledSeconds;
  const auto contents = std::make_shared<const Contents>(read());
  return is_settled ? known.insert(key, contents) : contents;
}

std::string TuningFile::faultless_text() const {
  if (path_ == "/dev/null") throw cannot_write(path_, "it keeps nothing");
  std::string whole = text();
  if (const Contents contents = decode(whole, path_); !contents.faults.empty()) throw ValueError(contents.faults[0]);
  return whole;
}

void TuningFile::require_updatable() const {
  static_cast<void>(faultless_text());
  const WriteLock lock(path_);
}

void TuningFile::update(const Key& key, const std::optional<Entry>& entry) const {
  const WriteLock lock(path_);
  const std::string old_text = faultless_text();
  const std::string new_text = edited(old_text, key, entry);
  const bool changes = new_text != old_text;
  struct stat before{};
  const bool existed = stat(lock.target().c_str(), &before) == 0;
  if (changes && !write_file(lock.target(), new_text)) throw cannot_write(path_, last_system_error());
  if (changes && existed) chmod(lock.target().c_str(), before.st_mode & ACCESSPERMS);
  ++updates;
}

std::uint64_t tuning_updates() { return updates.load(); }

}  // namespace einfuse::cuda
