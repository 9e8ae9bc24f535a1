// Products of floats. One of two dequantised tensors is taken on their integers.
#include "import/onnx/ops/Quantization.h"

namespace kina::onnx {

static Tensor multiply(Node &n, bool transposesLeft = false, bool transposesRight = false) {
  auto turned = [](const Tensor &x, bool transposes) {
    return transposes && x.rank() >= 2 ? x.transpose(-2, -1) : x;
  };
  Maybe<Quantized> left = bytesBehind(n, n[0]),
                   right = bytesBehind(n, n[1], transposesRight ? -2 : -1);
  if (!left || !right || std::min(n[0].rank(), n[1].rank()) < 2)
    return n.matmul(turned(n[0], transposesLeft), turned(n[1], transposesRight));
  left->integers = turned(left->integers, transposesLeft);
  right->integers = turned(n.t.withKnownRange(right->integers), transposesRight);
  right->scale = turned(right->scale, transposesRight);
  if (right->zero)
    right->zero = turned(*right->zero, transposesRight);
  return multiplyQuantized(n, *left, *right).to(n[0].dtype());
}

static Tensor scaled(const Tensor &x, double factor) {
  return factor == 1 ? x : (x * factor).to(x.dtype());
}

static Tensor multiplyScaled(Node &n) {
  return scaled(multiply(n, n.flag("transA"), n.flag("transB")), n.real("alpha", 1));
}

static Tensor gemm(Node &n) {
  n.ignore("broadcast");
  n.g.require(n[1].rank() == 2, "needs a matrix as its input 1");
  Tensor result = multiplyScaled(n);
  double beta = n.real("beta", 1);
  n.ignoreInput(2);
  return n.has(2) && beta != 0 ? result + scaled(n.fitted(n[2], result), beta) : result;
}

/// Each row times each of the matrices that it chooses.
static Tensor multiplyByGroups(Node &n) {
  Tensor groups = n.ranked(2, 2), weights = n.ranked(1, 3);
  weights = n.flag("transB") ? weights.transpose(1, 2) : weights;
  Tensor rows = n.ranked(0, 2).unsqueeze(1).unsqueeze(1);
  Tensor result = matmul(rows, weights.index(groups)).squeeze(2);
  return n.has(3) ? result + n[3].index(groups) : result;
}

void addProductRules(Rules &r) {
  r.add("MatMul", [](Node &n) { return multiply(n); });
  r.add("Gemm", gemm);
  r.add("GroupedMatMul", multiplyByGroups);
  r.add("Einsum",
        [](Node &n) { return n.aten("einsum", n.text("equation"), n.rest()).to(n[0].dtype()); });
  r.add("Det", [](Node &n) { return n.aten("_linalg_det", n[0].widen()).to(n[0].dtype()); });
  r.addMicrosoft("FusedMatMul", [](Node &n) {
    n.g.require(!n.flag("transBatchA") && !n.flag("transBatchB"), "cannot transpose a batch");
    return multiplyScaled(n);
  });
  r.addMicrosoft("FusedGemm", [](Node &n) {
    double alpha = n.real("activation_alpha", 0), beta = n.real("activation_beta", 0);
    ArrayRef<double> alphas(&alpha, n.has("activation_alpha")),
        betas(&beta, n.has("activation_beta"));
    return activationNamed(n, n.text("activation"), alphas, betas)(gemm(n));
  });
}

} // namespace kina::onnx
