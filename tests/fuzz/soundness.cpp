#include "soundness.hpp"

#include <cstdio>
#include <cstdlib>

#include "core/types.hpp"

namespace einfuse::fuzz {
namespace {

void check_nodes(const Problem& problem) {
  const std::vector<Node>& nodes = problem.graph.nodes;
  for (const Node& node : nodes) {
    require(node.type == computing_type_of(node.type) && !is_complex(node.type), "a node has a computing type");
    require((node.modes | node.reduced) < mode_bit(problem.rank()), "a node's modes exist");
    require(is_reduction(node.op) == (node.reduced != 0), "exactly the reductions reduce");
    for (std::size_t i = 0; i < node.arguments.size(); ++i) {
      const Node& argument = nodes.at(node.arguments[i]);
      require(&argument < &node, "arguments come first");
      require((argument.modes & ~node.reduced & ~node.modes) == 0, "a node varies where its arguments do");
      const DType expected = node.op == Op::kWhere && i == 0 ? DType::kBool : nodes[node.arguments.back()].type;
      require(argument.type == expected, "arguments agree in type");
    }
  }
}

}  // namespace

void require(bool holds, std::string_view rule) {
  if (holds) return;
  std::fprintf(stderr, "broken: %.*s\n", static_cast<int>(rule.size()), rule.data());
  std::abort();
}

void check_soundness(const Program& program) {
  for (const Problem& problem : program.problems) {
    check_nodes(problem);
    require(!problem.outputs.empty() && problem.outputs.size() == problem.graph.results.size(),
            "one output per result");
    for (int mode = 0; mode < problem.rank(); ++mode) {
      require(problem.extents[mode] > 1, "no extent is 0 or 1");
      for (std::size_t i = 0; i < problem.outputs.size(); ++i) {
        const bool varies = contains(problem.graph.nodes[problem.graph.results[i]].modes, mode);
        require(!varies || problem.outputs[i].strides[mode] != 0, "an output has its result's modes");
      }
    }
  }
}

}  // namespace einfuse::fuzz
