#include "cuda/dump.hpp"

#include "core/text.hpp"
#include "cuda/devices.hpp"
#include "cuda/jit/system.hpp"
#include "einfuse/error.hpp"

namespace einfuse::cuda {
namespace {

std::string text_of(const Address& address, const Buffers& buffers) {
  const Buffers::Buffer& buffer = buffers[address.buffer];
  return buffer.argument >= 0 ? concat("argument ", buffer.argument, "+", address.byte_offset)
                              : concat("workspace+", buffer.workspace_offset + address.byte_offset);
}

std::string text_of(const Step& step, const Buffers& buffers) {
  std::string text =
      concat("  ", step.description, "\n    ", step.name, " ", step.architecture, " ", checksum(step.source), ", ",
             step.blocks, " blocks of ", step.threads, ", cluster ", step.cluster, ", shared ", step.shared_bytes,
             ", dependent ", step.dependent_launch, "\n    words ", join(step.words, " "), "\n    places");
  for (const auto& [word, address] : step.pointers) text += concat(" ", word, ":", text_of(address, buffers));
  for (const auto& [word, scalar, type] : step.scalars) {
    text += concat(" ", word, ":", type, " ", scalar.argument, " ", scalar.fixed.real, " ", scalar.fixed.integer);
  }
  for (const TensorMapSpec& map : step.tensor_maps) {
    text += concat("\n    map ", text_of(map.address, buffers), " of ", map.element_bytes, " tf32 ", map.round_to_tf32,
                   " extents ", join(map.extents, "x"), " strides ", join(map.byte_strides, ","), " box ",
                   join(map.box, "x"), " swizzle ", map.swizzle_bytes, " promotion ", map.l2_promotion_bytes);
  }
  return text + '\n';
}

}  // namespace

std::string dump_on_every_model(const Program& program, const Overrides& options) {
  std::string text;
  for (const std::string& model : gpu_models()) {
    try {
      const Steps steps = plan(program, named_gpu(model), options);
      text += concat(model, ": workspace ", steps.buffers.workspace_bytes(), "\n");
      for (const Step& step : steps.steps) text += text_of(step, steps.buffers);
    } catch (const ValueError& error) {
      text += concat(model, ": ", error.what(), "\n");
    }
  }
  return text;
}

}  // namespace einfuse::cuda
