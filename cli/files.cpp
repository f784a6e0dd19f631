#include "cli/files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <system_error>

#include "cli/flags.hpp"
#include "cli/npy.hpp"
#include "core/text.hpp"
#include "einfuse/error.hpp"

namespace einfuse::cli {
namespace {

namespace fs = std::filesystem;

struct Closer {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, Closer>;

/// Extensions from which a reader infers a format. Those that promise none, such as "out" and "bin", are not here.
constexpr std::string_view kOtherFormats =
    // Arrays, checkpoints and pickles.
    "npz safetensors pt pth pt2 ckpt pkl pickle joblib onnx gguf ggml pb tflite tfrecord keras msgpack raw "
    // Scientific data.
    "h5 hdf hdf4 hdf5 he5 nc nc4 cdf mat zarr fits fit mtx tns jld jld2 rds rda rdata root nii nrrd mrc dcm vtk grib "
    // Tables.
    "csv tsv parquet arrow feather orc avro xls xlsx ods sqlite sqlite3 "
    // Text.
    "txt text json jsonl ndjson yaml yml toml xml html htm md tex ipynb "
    // Archives and compressed files.
    "zip tar tgz tbz2 txz gz gzip bz2 xz lzma zst zstd lz4 br z 7z rar "
    // Pictures, sound and video.
    "png jpg jpeg gif bmp tif tiff webp exr pbm pgm ppm pfm svg pdf wav flac ogg mp3 mp4 avi";

/// Uses errno.
std::string failure(std::string_view action, std::string_view path) {
  const int cause = errno;
  return concat("cannot ", action, " \"", path, "\": ", std::generic_category().message(cause), ".");
}

}  // namespace

std::string read_file(const std::string& path) {
  const File file(std::fopen(path.c_str(), "rb"));
  if (!file) throw ValueError(failure("read", path));
  std::error_code ignored;
  if (fs::is_character_file(path, ignored)) throw ValueError(concat("\"", path, "\" is a device, not a file."));
  std::string contents;
  std::array<char, 1 << 16> block{};
  while (const std::size_t count = std::fread(block.data(), 1, block.size(), file.get()))
    contents.append(block.data(), count);
  if (std::ferror(file.get()) != 0) throw ValueError(failure("read", path));
  return contents;
}

reference::Array load_array(const std::string& argument) {
  const std::size_t colon = argument.rfind(':');
  const auto raw_type = colon == std::string::npos ? std::nullopt : type_named(argument.substr(colon + 1));
  const std::string path = raw_type ? argument.substr(0, colon) : argument;
  const std::string contents = read_file(path);
  try {
    return parse_npy(contents, raw_type);
  } catch (const ValueError& error) {
    throw ValueError(concat(path, ": ", error.what()));
  }
}

void refuse_other_format(const std::string& path) {
  const std::string name = fs::path(path).filename();
  const std::size_t dot = name.rfind('.');
  if (dot == std::string::npos) return;
  std::string extension = name.substr(dot + 1);
  std::ranges::transform(extension, extension.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (std::ranges::count(list_items(kOtherFormats, ' '), extension) == 0) return;
  throw ValueError(concat("\"", path, "\" is the name of a ", name.substr(dot),
                          " file, but results are written only as .npy. Give --output a name that ends in .npy, and "
                          "convert that file."));
}

PendingFile::PendingFile(const std::string& path, bool replace) : replace_(replace) {
  std::error_code error;
  path_ = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) throw ValueError(concat("cannot write \"", path, "\": ", error.message(), "."));
  if (fs::exists(fs::symlink_status(path_, error))) {
    if (!fs::is_regular_file(path_, error))
      throw ValueError(concat("\"", path, "\" exists and is not a regular file."));
    if (!replace) throw ValueError(concat("\"", path, "\" exists. Give --force to replace it."));
  }
  const std::string directory = fs::path(path_).parent_path() / ".";
  if (access(directory.c_str(), W_OK) != 0) throw ValueError(failure("write", path));
}

PendingFile::~PendingFile() {
  if (!partial_path_.empty()) unlink(partial_path_.c_str());
}

void PendingFile::write(std::initializer_list<std::string_view> pieces) {
  // A killed process may have left a partial file, and in a container each run has the same process number.
  std::string partial_path;
  File file;
  int number = getpid();
  do {
    partial_path = concat(path_, ".partial-", number++);
    file.reset(std::fopen(partial_path.c_str(), "wbx"));
  } while (!file && errno == EEXIST);
  if (!file) throw DeviceError(failure("write", path_));
  partial_path_ = partial_path;
  std::error_code missing;
  const fs::file_status replaced = fs::status(path_, missing);
  if (!missing) fs::permissions(partial_path_, replaced.permissions());
  for (const std::string_view piece : pieces) {
    if (!piece.empty() && std::fwrite(piece.data(), piece.size(), 1, file.get()) != 1)
      throw DeviceError(failure("write", path_));
  }
  if (std::fflush(file.get()) != 0 || fsync(fileno(file.get())) != 0) throw DeviceError(failure("write", path_));
}

void PendingFile::commit() {
  const unsigned flags = replace_ ? 0 : RENAME_NOREPLACE;
  int result = renameat2(AT_FDCWD, partial_path_.c_str(), AT_FDCWD, path_.c_str(), flags);
  // Network file systems lack the flag; a link does not replace a file either.
  if (result != 0 && errno == EINVAL) result = link(partial_path_.c_str(), path_.c_str());
  if (result != 0) throw DeviceError(failure("write", path_));
}

}  // namespace einfuse::cli
