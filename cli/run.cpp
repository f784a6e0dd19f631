// `einfuse run`: a spec and an epilogue on .npy files.
#include <algorithm>
#include <deque>

#include "api/prepared.hpp"
#include "cli/files.hpp"
#include "cli/flags.hpp"
#include "cli/npy.hpp"
#include "core/text.hpp"
#include "einfuse/error.hpp"
#include "reference/resident.hpp"

namespace einfuse::cli {

Report run_command(const RunFlags& flags) {
  const Device device = device_of(flags.einsum.call);
  std::deque<PendingFile> files;
  for (const std::string& path : flags.outputs) {
    refuse_other_format(path);
    const std::string& resolved = files.emplace_back(path, flags.force).path();
    // Through a link, the bytes land under the name of its target.
    refuse_other_format(resolved);
    if (std::ranges::count(files, resolved, &PendingFile::path) > 1)
      throw ValueError(concat("--output names \"", path, "\" twice."));
  }

  std::deque<reference::Resident> inputs;
  const Call call = call_of(with_epilogue_read(flags.einsum), [&](const std::string& argument) {
    return inputs.emplace_back(load_array(argument), device).view();
  });
  const std::vector<ResultType> types = call.results();
  warn(api::warnings_of(call));
  if (types.size() != files.size()) {
    throw ValueError(concat("give --output once per result: ", types.size(), " needed, ", files.size(), " given."));
  }
  std::deque<reference::Resident> results;
  std::vector<View> views;
  views.reserve(types.size());
  for (const ResultType& type : types)
    views.push_back(results.emplace_back(allocate(type.type, type.extents), device).view());
  call.run(views);

  std::vector<Report> written;
  for (std::size_t i = 0; i < files.size(); ++i) {
    const reference::Array& result = results[i].download();
    files[i].write({npy_header(result.type, result.extents),
                    {reinterpret_cast<const char*>(result.bytes.data()), result.bytes.size()}});
    written.push_back(Report().add("file", flags.outputs[i]).add("array", describe(result.type, result.extents)));
  }
  for (PendingFile& file : files) file.commit();
  return Report().add("device", describe(device)).add("results", written);
}

}  // namespace einfuse::cli
