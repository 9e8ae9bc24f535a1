// Matrix products and distances.
#include "import/torch/decompose/Rules.h"

namespace kina::torch {

Tensor linear(const Tensor &x, const Tensor &weight, const Maybe<Tensor> &bias) {
  Tensor result = matmul(x, weight.transpose(0, -1));
  return bias ? result + *bias : result;
}

template <int64_t LeftRank, int64_t RightRank>
static Tensor productOfRanks(Graph &g, Tensor left, Tensor right) {
  g.require(left.rank() == LeftRank && right.rank() == RightRank,
            "needs operands of ranks " + Twine(LeftRank) + " and " + Twine(RightRank));
  return matmul(left, right);
}

/// With a `beta` of 0, not even a NaN of the addend counts.
template <int64_t LeftRank, int64_t RightRank>
static Tensor addProduct(Graph &g, Tensor addend, Tensor left, Tensor right, Term beta,
                         Term alpha) {
  Tensor result = productOfRanks<LeftRank, RightRank>(g, left, right);
  result = alpha.known() == 1 ? result : result * alpha;
  if (beta.known() != 0)
    result = (result + (beta.known() == 1 ? addend : addend * beta)).expand(result.sizes());
  return result.to(left.dtype());
}

static Tensor distances(Graph &g, Wide left, Wide right, double order) {
  g.require(left.rank() >= 2 && right.rank() >= 2, "needs matrices");
  g.checkEqual(left.size(-1), right.size(-1), "needs points of one length");
  return vectorNorm(left.unsqueeze(-2) - right.unsqueeze(-3), order, -1, /*keepsDims=*/false);
}

/// The distances above the diagonal, row by row.
static Tensor pairwiseDistances(Graph &g, Wide points, double order) {
  Int size = points.size(0), count = size * (size - 1) / 2;
  Tensor column = g.range(size), row = column.trailing(1);
  Tensor place = binary("aten.div.Tensor_mode", row * (size * 2 - 3 - row), 2) + column - 1;
  // The other pairs all go to one spare place at the end.
  return g.full(count + 1, 0, points.dtype())
      .indexPut(where(column > row, place, count), distances(g, points, points, order), false)
      .slice(0, 0, count);
}

namespace {

/// A tensor with a letter for each dimension.
struct Labelled {
  Tensor tensor;
  std::string labels;

  bool has(char label) const { return StringRef(labels).contains(label); }
  Ints sizes(StringRef which) const {
    return llvm::map_to_vector<4>(which,
                                  [&](char label) { return tensor.size(labels.find(label)); });
  }
  Tensor arranged(StringRef order) const {
    return tensor.permute(
        llvm::map_to_vector(order, [&](char label) -> int64_t { return labels.find(label); }));
  }
  std::string filter(function_ref<bool(char)> wanted) const {
    std::string result;
    llvm::copy_if(labels, std::back_inserter(result), wanted);
    return result;
  }
  /// A summed dimension of size 1 broadcasts along the other's, so only that one is left to sum.
  void dropStretched(const Labelled &other, StringRef needed) {
    sumAllBut(filter([&](char label) {
      return needed.contains(label) || !other.has(label) ||
             !tensor.size(labels.find(label)).is(1) ||
             other.tensor.size(other.labels.find(label)).is(1);
    }));
  }
  void sumAllBut(StringRef kept) {
    std::string rest = filter([&](char label) { return kept.contains(label); });
    std::string summed = filter([&](char label) { return !kept.contains(label); });
    if (!summed.empty())
      tensor = arranged(summed + rest).sum(otherDims({}, summed.size()));
    labels = rest;
  }
};

} // namespace

/// Each product is a batch of matrices, whose rows and columns may be several dimensions.
static Labelled contract(Labelled left, Labelled right, StringRef needed) {
  left.dropStretched(right, needed);
  right.dropStretched(left, needed);
  left.sumAllBut(needed.str() + right.labels);
  right.sumAllBut(needed.str() + left.labels);
  std::string batch = left.filter([&](char c) { return right.has(c) && needed.contains(c); });
  std::string summed = left.filter([&](char c) { return !needed.contains(c); });
  std::string rows = left.filter([&](char c) { return !right.has(c); });
  std::string columns = right.filter([&](char c) { return !left.has(c); });
  for (auto [first, second] : llvm::zip_equal(left.sizes(summed), right.sizes(summed)))
    left.tensor.graph->checkEqual(first, second, "a summed label needs one size");
  auto asMatrices = [&](const Labelled &x, const std::string &first, const std::string &second) {
    return x.arranged(batch + first + second)
        .view(join(x.sizes(batch), {product(x.sizes(first)), product(x.sizes(second))}));
  };
  Tensor result = matmul(asMatrices(left, rows, summed), asMatrices(right, summed, columns));
  return {result.view(join(result.sizes(0, batch.size()), left.sizes(rows), right.sizes(columns))),
          batch + rows + columns};
}

/// Spells `...` as the last `count` of the labels 1, 2, 3, ..., counted downwards.
static std::string expandEllipsis(StringRef labels, int64_t count) {
  auto [before, after] = labels.split("...");
  std::string middle;
  for (; labels.contains("...") && count > 0; --count)
    middle.push_back(static_cast<char>(count));
  return (before + middle + after).str();
}

static Tensor einsum(Graph &g, StringRef equation, const Tensors &tensors) {
  constexpr int64_t kEllipsisLimit = 31;
  std::string compact = equation.str(), all;
  llvm::erase(compact, ' ');
  auto [inputs, output] = StringRef(compact).split("->");
  SmallVector<StringRef> terms;
  inputs.split(terms, ',');
  if (terms.size() != tensors.size())
    return g.fail("needs a tensor for each term of its equation");
  SmallVector<Labelled> operands;
  int64_t widest = 0;
  for (auto [term, tensor] : llvm::zip_equal(terms, tensors)) {
    int64_t unnamed = term.contains("...") ? tensor.rank() + 3 - std::ssize(term) : 0;
    Labelled &operand = operands.emplace_back(Labelled{tensor, expandEllipsis(term, unnamed)});
    if (std::ssize(operand.labels) != tensor.rank() || unnamed > kEllipsisLimit)
      return g.fail("needs a label for each dimension");
    widest = std::max(widest, unnamed);
    all += operand.labels;
    for (size_t later = operand.labels.size(); later-- > 0;) {
      if (size_t first = operand.labels.find(operand.labels[later]); first != later) {
        Tensor moved = operand.tensor.moveDim(later, 0).moveDim(first + 1, 1);
        g.checkEqual(moved.size(0), moved.size(1), "a repeated label needs one size");
        Tensor steps = g.range(moved.size(0));
        operand.tensor = moved.index({steps, steps}).moveDim(0, first);
        operand.labels.erase(later, 1);
      }
    }
  }
  std::string result = expandEllipsis(StringRef(compact).contains("->") ? output : "...", widest);
  for (char label = 'A'; label <= 'z' && !StringRef(compact).contains("->"); ++label)
    result.append(llvm::count(all, label) == 1, label);
  for (size_t i = 1; i < operands.size(); ++i) {
    std::string needed = result;
    for (const Labelled &later : ArrayRef(operands).drop_front(i + 1))
      needed += later.labels;
    operands[0] = contract(operands[0], operands[i], needed);
  }
  operands[0].sumAllBut(result);
  if (!std::ranges::is_permutation(operands[0].labels, result))
    return g.fail("needs distinct labels of its operands in its result");
  return operands[0].arranged(result);
}

void addProductRules(Rules &r) {
  r.add("matmul", matmul);
  r.add("mm", productOfRanks<2, 2>);
  r.add("bmm", productOfRanks<3, 3>);
  r.add("mv", productOfRanks<2, 1>);
  r.add("dot", productOfRanks<1, 1>);
  r.add("addmm", addProduct<2, 2>);
  r.add("baddbmm", addProduct<3, 3>);
  r.add("linear", linear);
  r.add("outer", [](Tensor left, Tensor right) { return left.trailing(1) * right; });
  r.add("einsum", einsum);
  r.add("_cdist_forward", distances);
  r.add("_pdist_forward", pairwiseDistances);
}

} // namespace kina::torch
