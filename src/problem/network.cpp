#include "problem/network.hpp"

#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "core/integers.hpp"
#include "core/views.hpp"
#include "problem/products.hpp"
#include "problem/rewrite.hpp"

namespace einfuse {
namespace {

/// An intermediate product is huge if it is larger than this, and than the result and every operand.
constexpr double kHugeBytes = 512 << 20;
/// Slices stop short of repeating products more often than this in all, since each is planned by itself.
constexpr std::size_t kMostSlicedProducts = 4096;

bool has(const std::vector<int>& labels, int label) { return std::ranges::binary_search(labels, label); }

int position_of(std::span<const int> labels, int label) {
  return static_cast<int>(std::ranges::lower_bound(labels, label) - labels.begin());
}

std::vector<int> united(const std::vector<int>& first, const std::vector<int>& second) {
  std::vector<int> both;
  std::ranges::set_union(first, second, std::back_inserter(both));
  return both;
}

/// A mode that only one operand has is summed before any product.
void drop_private_modes(Network& network) {
  std::vector<int> uses(network.extents.size());
  for (const int mode : network.output) ++uses[mode];
  for (const std::vector<int>& modes : network.operands) {
    for (const int mode : modes) ++uses[mode];
  }
  for (std::vector<int>& modes : network.operands) std::erase_if(modes, [&](int mode) { return uses[mode] == 1; });
}

/// Gives each temporary the first gap that the live ones leave.
class Arena {
 public:
  explicit Arena(Buffers& buffers) : buffers_(buffers) {}

  int take(std::int64_t bytes) {
    // Other temporaries have been added above the gaps, and stay.
    if (buffers_.bytes_in_use() > top_) ends_[top_] = buffers_.bytes_in_use();
    std::int64_t offset = 0;
    for (const auto& [start, end] : ends_) {
      if (start - offset >= bytes) break;
      offset = end;
    }
    const int buffer = buffers_.add_temporary_at(offset, bytes);
    ends_[offset] = offset + round_up(bytes, Buffers::kWorkspaceAlignment);
    top_ = buffers_.bytes_in_use();
    return buffer;
  }

  void give_back(int buffer) { ends_.erase(buffers_[buffer].workspace_offset); }

 private:
  Buffers& buffers_;
  std::map<std::int64_t, std::int64_t> ends_;  ///< By start.
  std::int64_t top_ = 0;
};

class Chain {
 public:
  Chain(Program& program, const Problem& whole, const std::vector<Labelled>& operands, const std::vector<int>& output,
        DType type, const Path& path)
      : program_(program), window_(whole), begins_(whole.extents.size()), type_(type), arena_(program.buffers) {
    Network network{{}, output, whole.extents};
    // With constant extents, the order does not depend on the count of rows.
    constexpr std::int64_t kNominalExtent = 1024;
    for (const int label : whole.batch_invariant ? output : std::vector<int>()) network.extents[label] = kNominalExtent;
    for (const Labelled& operand : operands) {
      Node& node = nodes_.emplace_back(Node{.is_complex = operand.array.is_complex});
      for (const int mode : epilogue::list_of(operand.array.modes)) {
        if (network.extents[operand.labels[mode]] > 1) node.labels.push_back(operand.labels[mode]);
      }
      node.value = {operand.over(node.labels), node.labels};
      network.operands.push_back(node.labels);
      huge_bytes_ = std::max(huge_bytes_, bytes_of(node));
      if (operand.array.lookup || operand.array.coding) uncut_ = united(uncut_, node.labels);
    }
    if (operands.size() <= 2) return;
    drop_private_modes(network);
    const std::vector<Pairing> order = path.empty() ? order_products(network) : follow_path(network, path);
    program.path = path_of(order);
    for (const auto& [left, right, kept] : order) {
      nodes_[left].consumer = nodes_[right].consumer = static_cast<int>(nodes_.size());
      nodes_.push_back({kept, nodes_[left].is_complex || nodes_[right].is_complex, left, right});
    }
    huge_bytes_ = std::max(huge_bytes_, bytes_of(nodes_.back()));
  }

  std::vector<Labelled> last_factors() {
    const Node& root = nodes_.back();
    std::vector<int> factors{root.left, root.right};
    if (root.left < 0) {
      factors = nodes_.size() == 1 ? std::vector{0} : std::vector{0, 1};
    } else if (const int last = static_cast<int>(nodes_.size()) - 1; mode_to_slice(last)) {
      factors = {last};
    }
    std::vector<Labelled> values;
    for (const int factor : factors) {
      compute(factor);
      values.push_back(*nodes_[factor].value);
    }
    return values;
  }

 private:
  struct Node {
    std::vector<int> labels{};
    bool is_complex = false;
    int left = -1;
    int right = -1;
    int consumer = -1;
    /// While it is in memory. Its offset is that of the whole's coordinate zero, wherever the window lies.
    std::optional<Labelled> value{};
  };

  [[nodiscard]] double elements_in(const std::vector<int>& labels) const {
    double elements = 1;
    for (const int label : labels) elements *= static_cast<double>(window_.extents[label]);
    return elements;
  }
  [[nodiscard]] double bytes_of(const Node& node) const {
    return elements_in(node.labels) * size_of(result_type_of(type_)) * (node.is_complex ? 2 : 1);
  }
  [[nodiscard]] bool is_huge(int number) const {
    return !nodes_[number].value && bytes_of(nodes_[number]) > huge_bytes_;
  }

  /// From the whole's coordinate zero to the window's.
  [[nodiscard]] std::int64_t window_offset(const Labelled& value) const {
    std::int64_t offset = 0;
    for (std::size_t mode = 0; mode < value.labels.size(); ++mode)
      offset += begins_[value.labels[mode]] * value.array.tensor.strides[mode];
    return offset;
  }

  /// False if it is in memory already.
  bool compute(int number) {
    if (nodes_[number].value) return false;
    write(number, false);
    return true;
  }

  void release(const std::vector<int>& numbers) {
    for (const int number : numbers) arena_.give_back(std::exchange(nodes_[number].value, {})->array.tensor.buffer);
  }

  /// The modes that its consumer sums are the fastest, as its partner has them. The others follow its larger factor.
  void allocate(int number, DType type) {
    Node& node = nodes_[number];
    const Node& consumer = node.consumer < 0 ? node : nodes_[node.consumer];
    const auto is_larger = [&](int one, int other) {
      return !window_.batch_invariant && elements_in(nodes_[one].labels) > elements_in(nodes_[other].labels);
    };
    const auto ordered = [&](int model, bool are_summed) {
      const std::optional<Labelled>& value = nodes_[model].value;
      const Strides strides = value ? value->over(node.labels).tensor.strides : Strides(node.labels.size());
      std::vector<int> modes = in_order_of(strides, mode_bit(static_cast<int>(strides.size())) - 1);
      std::erase_if(modes, [&](int mode) { return has(consumer.labels, node.labels[mode]) == are_summed; });
      std::ranges::reverse(modes);
      return modes;
    };
    checked_count(blank_over(window_, node.labels).extents, 1, "an intermediate product");
    auto [array, bytes] = laid_out(blank_over(window_, node.labels), node.is_complex ? complex_of(type) : type,
                                   ordered(is_larger(node.right, node.left) ? node.right : node.left, false),
                                   ordered(consumer.left == number ? consumer.right : consumer.left, true));
    array.tensor.buffer = arena_.take(bytes);
    node.value = {std::move(array), node.labels};
    node.value->array.tensor.offset -= window_offset(*node.value);
  }

  /// Stores the part of a product that lies in the window, or adds it to what earlier slices have stored.
  void write(int number, bool adds) {
    if (const std::optional<int> label = mode_to_slice(number)) return write_halves(number, adds, *label);
    const Node& node = nodes_[number];
    std::vector<int> computed;
    for (const int factor : {node.left, node.right}) {
      if (compute(factor)) computed.push_back(factor);
    }
    if (!node.value) allocate(number, result_type_of(type_));
    const std::vector<int> labels = united(nodes_[node.left].labels, nodes_[node.right].labels);
    const auto array_of = [&](int which) {
      Array array = nodes_[which].value->over(labels);
      array.tensor.offset += window_offset(*nodes_[which].value);
      return array;
    };
    const Problem blank = blank_over(window_, labels);
    const Array result = array_of(number);
    Sum sum = last_product(program_, blank, {array_of(node.left), array_of(node.right)}, result.modes, type_);
    if (adds) sum.earlier = result;
    store_sum(program_, blank, sum, result);
    release(computed);
  }

  /// A product, and the huge ones that lead to it through no other.
  [[nodiscard]] std::vector<int> huge_part_under(int number) const {
    std::vector<int> part{number};
    for (std::size_t next = 0; next < part.size(); ++next) {
      for (const int factor : {nodes_[part[next]].left, nodes_[part[next]].right}) {
        if (is_huge(factor)) part.push_back(factor);
      }
    }
    return part;
  }

  /// Where a factor is huge, that mode of it whose halves repeat the least work. Slices change the order of a sum.
  [[nodiscard]] std::optional<int> mode_to_slice(int number) const {
    const std::vector<int> part = huge_part_under(number);
    if (part.size() == 1 || window_.batch_invariant || 2 * slices_ * part.size() > kMostSlicedProducts) return {};
    std::vector<int> labels = nodes_[part[1]].labels;
    std::erase_if(labels, [&](int label) { return window_.extents[label] == 1 || has(uncut_, label); });
    const auto price = [&](int label) {
      double repeated = has(nodes_[number].labels, label) ? 0 : elements_in(nodes_[number].labels);
      for (const int inner : std::span(part).subspan(1)) {
        const Node& node = nodes_[inner];
        if (!has(node.labels, label))
          repeated += elements_in(united(nodes_[node.left].labels, nodes_[node.right].labels));
      }
      return std::pair(repeated, -window_.extents[label]);
    };
    return labels.empty() ? std::optional<int>() : std::ranges::min(labels, {}, price);
  }

  void write_halves(int number, bool adds, int label) {
    std::vector<int> computed;
    for (const int product : huge_part_under(number)) {
      for (const int factor : {nodes_[product].left, nodes_[product].right}) {
        if (!is_huge(factor) && compute(factor)) computed.push_back(factor);
      }
    }
    if (!nodes_[number].value) allocate(number, computing_type_of(type_));
    const std::int64_t begin = begins_[label];
    const std::int64_t extent = window_.extents[label];
    // The cut keeps the alignment of long rows.
    const std::int64_t first = round_up(ceil_div(extent, 2), extent > 32 ? 8 : 1);
    slices_ *= 2;
    window_.extents[label] = first;
    write(number, adds);
    std::tie(begins_[label], window_.extents[label]) = std::pair(begin + first, extent - first);
    write(number, adds || !has(nodes_[number].labels, label));
    std::tie(begins_[label], window_.extents[label]) = std::pair(begin, extent);
    slices_ /= 2;
    release(computed);
  }

  Program& program_;
  Problem window_;  ///< The extents of the slice that is being written.
  std::vector<std::int64_t> begins_;
  std::size_t slices_ = 1;
  DType type_;
  Arena arena_;
  std::vector<Node> nodes_;  ///< The operands, then the products.
  std::vector<int> uncut_;   ///< The labels that no slice may cut.
  double huge_bytes_ = kHugeBytes;
};

}  // namespace

Array Labelled::over(std::span<const int> others) const {
  Array moved = array;
  std::vector<Strides*> lists{&moved.tensor.strides};
  std::vector<ModeSet*> sets{&moved.modes};
  if (moved.lookup) lists.insert(lists.end(), {&moved.lookup->index.strides, &moved.lookup->strides});
  if (moved.coding) {
    lists.push_back(&moved.coding->blocks);
    for (Tensor& table : moved.coding->tables) lists.push_back(&table.strides);
    sets.push_back(&moved.coding->packed);
  }
  std::vector<std::pair<int, int>> moves;
  for (int mode = 0; mode < std::ssize(labels); ++mode) {
    if (std::ranges::binary_search(others, labels[mode])) moves.emplace_back(mode, position_of(others, labels[mode]));
  }
  for (Strides* list : lists) {
    const Strides old = std::exchange(*list, Strides(others.size()));
    for (const auto& [from, to] : moves) (*list)[to] = old[from];
  }
  for (ModeSet* set : sets) {
    const ModeSet old = std::exchange(*set, 0);
    for (const auto& [from, to] : moves) *set |= contains(old, from) ? mode_bit(to) : 0;
  }
  return moved;
}

Problem blank_over(const Problem& whole, std::span<const int> labels) {
  Problem blank;
  for (const int label : labels) {
    blank.extents.push_back(whole.extents[label]);
    blank.mode_names.push_back(whole.mode_names[label]);
  }
  blank.precision = whole.precision;
  blank.batch_invariant = whole.batch_invariant;
  return blank;
}

std::vector<Labelled> last_factors(Program& program, const Problem& whole, const std::vector<Labelled>& operands,
                                   const std::vector<int>& output, DType type, const Path& path) {
  return Chain(program, whole, operands, output, type, path).last_factors();
}

}  // namespace einfuse
