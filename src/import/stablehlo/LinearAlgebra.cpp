// Cholesky, triangular solves, and the custom calls behind JAX's factorisations. A custom call's
// column-major layouts say how XLA stores its operands, and do not change their values.
#include "import/common/Loops.h"
#include "import/stablehlo/Shapes.h"

namespace kina::hlo {
namespace {

/// The sizes of a batch of matrices.
struct Matrices {
  Sizes batch;
  OpFoldResult rows, columns;

  Sizes with(ArrayRef<OpFoldResult> inner) const {
    Sizes sizes = batch;
    sizes.append(inner.begin(), inner.end());
    return sizes;
  }
  OpFoldResult diagonal(Builder &b) const {
    if (rows == columns)
      return rows;
    Value first = b.index(rows);
    return foldSize(b.make<arith::MinSIOp>(first, b.index(columns)));
  }
};

enum class Form { Any, Square };

struct Solve {
  bool isLeft, isLower, hasUnitDiagonal, transposes, conjugates;
};

} // namespace

static FailureOr<Matrices> readMatrices(HloOp &op, Form form) {
  Value &input = op.operands[0];
  KINA_REQUIRE(rankOf(input) >= 2 && (isa<FloatType, ComplexType>(op.declaredElement(0))),
               "needs matrices of float or complex elements");
  for (unsigned i = 1; i < op.operands.size(); ++i)
    KINA_REQUIRE(op.declaredElement(i) == op.declaredElement(0),
                 "needs operands of one element type");
  Matrices m{op.table.sizes(input), {}, {}};
  m.columns = m.batch.pop_back_val();
  m.rows = m.batch.pop_back_val();
  if (form == Form::Square) {
    m.rows = m.columns = isa<Attribute>(m.columns) ? m.columns : m.rows;
    KINA_TRY(op.table.conform(input, m.with({m.rows, m.rows}), "the matrices must be square"));
  }
  for (Value &operand : op.operands)
    operand = convertElements(op.b, operand, accumulatorType(op.declaredElement(0)));
  return m;
}

static Value transposeIf(Builder &b, bool condition, Value matrices) {
  Dims order = otherDims({}, rankOf(matrices));
  std::swap(order.back(), order[order.size() - 2]);
  return condition ? b.transpose(matrices, order) : matrices;
}

static LogicalResult lowerCholesky(HloOp &op) {
  Builder &b = op.b;
  KINA_TRY(readMatrices(op, Form::Square));
  bool isUpper = !op.flag("lower");
  Value input = transposeIf(b, isUpper, op.operands[0]);
  Value factor =
      op.table.record(CholeskyOp::create(b, input.getType(), input), op.table.sizes(input));
  return op.yield(convertElements(b, transposeIf(b, isUpper, factor), op.declaredElement(0)));
}

static LogicalResult yieldSolution(HloOp &op, Solve solve) {
  Builder &b = op.b;
  FailureOr<Matrices> m = readMatrices(op, Form::Square);
  KINA_TRY(m);
  KINA_REQUIRE(rankOf(op.operands[1]) == rankOf(op.operands[0]), "needs operands of one rank");
  // `x * a = b` is `transpose(a) * transpose(x) = transpose(b)`.
  bool transposes = solve.transposes == solve.isLeft;
  Value matrix = transposeIf(b, transposes, op.operands[0]);
  Value right = transposeIf(b, !solve.isLeft, op.operands[1]);
  KINA_TRY(op.table.conform(right, m->with({m->rows, op.table.sizes(right).back()}),
                            "the right-hand side must match the matrices"));
  if (solve.conjugates && isa<ComplexType>(op.declaredElement(0)))
    matrix = b.elementwise(matrix, [&](ValueRange x) { return b.make<complex::ConjOp>(x[0]); });
  Value solution = TriangularSolveOp::create(b, right.getType(), matrix, right,
                                             solve.isLower != transposes, solve.hasUnitDiagonal);
  op.table.record(solution, op.table.sizes(right));
  return op.yield(
      convertElements(b, transposeIf(b, !solve.isLeft, solution), op.declaredElement(0)));
}

static LogicalResult lowerTriangularSolve(HloOp &op) {
  StringRef form = op.word("transpose_a");
  KINA_REQUIRE(llvm::is_contained({"NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"}, form),
               "needs transpose_a to be NO_TRANSPOSE, TRANSPOSE or ADJOINT");
  return yieldSolution(op, {op.flag("left_side"), op.flag("lower"), op.flag("unit_diagonal"),
                            form != "NO_TRANSPOSE", form == "ADJOINT"});
}

/// LAPACK's options are letters, which JAX passes as numbers.
static FailureOr<char> readOption(HloOp &op, StringRef name, StringRef letters) {
  int64_t letter = op.integer(name);
  KINA_REQUIRE(llvm::is_contained(letters, letter),
               "needs its option '" + name + "' to be one of the letters " + letters);
  return static_cast<char>(letter);
}

static LogicalResult lowerTrsm(HloOp &op) {
  std::string letters;
  for (auto [name, choices] :
       {std::pair("side", "LR"), {"uplo", "LU"}, {"diag", "UN"}, {"trans_x", "NTC"}}) {
    FailureOr<char> letter = readOption(op, name, choices);
    KINA_TRY(letter);
    letters += *letter;
  }
  return yieldSolution(op, {letters[0] == 'L', letters[1] == 'L', letters[2] == 'U',
                            letters[3] != 'N', letters[3] == 'C'});
}

namespace {

/// Collects the results of a kina.lapack on all of an op's operands.
class LapackCall {
public:
  LapackCall(HloOp &op, Matrices m) : op(op), m(std::move(m)) {}

  LapackCall &gives(ArrayRef<OpFoldResult> inner) {
    return gives(inner, getElementTypeOrSelf(op.operands[0]));
  }
  LapackCall &givesReal(OpFoldResult length) {
    Type element = getElementTypeOrSelf(op.operands[0]);
    auto complex = dyn_cast<ComplexType>(element);
    return gives(length, complex ? complex.getElementType() : element);
  }
  LapackCall &givesIntegers(ArrayRef<OpFoldResult> inner = {}) {
    return gives(inner, op.b.getI32Type());
  }

  Values run(StringRef routine, StringRef options = "") {
    auto call = LapackOp::create(op.b, types, op.operands, routine, options);
    for (auto [result, own] : llvm::zip_equal(call.getResults(), sizes))
      op.table.record(result, own);
    return call.getResults();
  }

private:
  LapackCall &gives(ArrayRef<OpFoldResult> inner, Type element) {
    types.push_back(tensorType(sizes.emplace_back(m.with(inner)), element));
    return *this;
  }

  HloOp &op;
  Matrices m;
  SmallVector<Type> types;
  SmallVector<Sizes> sizes;
};

} // namespace

static LogicalResult lowerPotrf(HloOp &op, const Matrices &m) {
  FailureOr<char> triangle = readOption(op, "uplo", "LU");
  KINA_TRY(triangle);
  return op.yield(
      LapackCall(op, m).gives({m.rows, m.rows}).givesIntegers().run("potrf", {&*triangle, 1}));
}

static Values factorLu(HloOp &op, const Matrices &m) {
  LapackCall call(op, m);
  return call.gives({m.rows, m.columns})
      .givesIntegers(m.diagonal(op.b))
      .givesIntegers()
      .run("getrf");
}

static LogicalResult lowerGetrf(HloOp &op, const Matrices &m) { return op.yield(factorLu(op, m)); }

/// Exchanges, in each of `rows`, the two row numbers that one step of the factorisation swapped.
static Value exchangeRows(Builder &b, Value rows, Value pivots, Value step) {
  int64_t rank = rankOf(rows);
  return b.elementwise(rows, [&](ValueRange x) {
    Values read;
    for (int64_t dim = 0; dim < rank - 1; ++dim)
      read.push_back(linalg::IndexOp::create(b, dim));
    read.push_back(step);
    Value first = convert(b, step, b.getI32Type());
    Value second = b.make<tensor::ExtractOp>(pivots, read);
    auto is = [&](Value row) { return b.make<arith::CmpIOp>(arith::CmpIPredicate::eq, x[0], row); };
    Value unlessFirst = b.make<arith::SelectOp>(is(second), first, x[0]);
    return b.make<arith::SelectOp>(is(first), second, unlessFirst);
  });
}

static LogicalResult lowerLuDecomposition(HloOp &op, const Matrices &m) {
  Builder &b = op.b;
  Values lu = factorLu(op, m);
  Value pivots = b.elementwise(
      lu[1], [&](ValueRange x) { return b.add(x[0], b.integer(b.getI32Type(), -1)); });
  // Undoing the swaps from the last to the first finds the row that ends at each position.
  OpFoldResult count = m.diagonal(b), last = b.subtractSizes(count, b.getIndexAttr(1));
  Value positions = iota(b, m.with(m.rows), m.batch.size(), b.getI32Type());
  FailureOr<Values> permutation =
      buildFor(op.importer, count, positions, [&](Value i, ValueRange rows) {
        return Values{exchangeRows(b, rows[0], pivots, b.index(b.subtractSizes(last, i)))};
      });
  KINA_TRY(permutation);
  return op.yield({lu[0], pivots, permutation->front()});
}

static LogicalResult lowerGeqrf(HloOp &op, const Matrices &m) {
  return op.yield(
      LapackCall(op, m).gives({m.rows, m.columns}).gives(m.diagonal(op.b)).run("geqrf"));
}

static LogicalResult lowerOrgqr(HloOp &op, const Matrices &m) {
  Value &factors = op.operands[1];
  KINA_REQUIRE(rankOf(factors) > 0, "needs a vector of factors for each matrix");
  OpFoldResult count = op.table.sizes(factors).back();
  KINA_TRY(op.table.conform(factors, m.with(count), "each matrix must have a vector of factors"));
  KINA_TRY(op.table.requireAtMost(count, m.columns, "there is at most a factor for each column"));
  KINA_TRY(op.table.requireAtMost(m.columns, m.rows, "the matrices must not be wider than tall"));
  return op.yield(LapackCall(op, m).gives({m.rows, m.columns}).run("orgqr"));
}

static LogicalResult lowerSyevd(HloOp &op, const Matrices &m) {
  FailureOr<char> triangle = readOption(op, "uplo", "LU");
  KINA_TRY(triangle);
  LapackCall call(op, m);
  call.gives({m.rows, m.rows}).givesReal(m.rows).givesIntegers();
  return op.yield(call.run("syevd", {&*triangle, 1}));
}

static LogicalResult lowerGesdd(HloOp &op, const Matrices &m) {
  FailureOr<char> mode = readOption(op, "mode", "ASN");
  KINA_TRY(mode);
  OpFoldResult count = m.diagonal(op.b);
  // Without vectors, JAX still declares full or thin ones, as `full_matrices` says.
  auto isFull = [&](unsigned result) {
    ArrayRef<int64_t> shape = op.resultType(result).getShape().take_back(2);
    return *mode == 'A' || (*mode == 'N' && llvm::all_equal(shape));
  };
  LapackCall call(op, m);
  call.givesReal(count).gives({m.rows, isFull(2) ? m.rows : count});
  call.gives({isFull(3) ? m.columns : count, m.columns}).givesIntegers();
  Values results = call.run("gesdd", {&*mode, 1});
  // The first result is the overwritten operand, which nothing reads.
  results.insert(results.begin(), op.operands[0]);
  return op.yield(results);
}

void addLinearAlgebraRules(Rules &rules) {
  auto rule = [](unsigned operands, unsigned results, Form form,
                 LogicalResult (*lower)(HloOp &, const Matrices &)) {
    return Rule{operands, results, [=](HloOp &op) {
                  FailureOr<Matrices> matrices = readMatrices(op, form);
                  return succeeded(matrices) ? lower(op, *matrices) : failure();
                }};
  };
  rules.insert({
      {"cholesky", {1, 1, lowerCholesky}},
      {"triangular_solve", {2, 1, lowerTriangularSolve}},
      {"@LuDecomposition", rule(1, 3, Form::Any, lowerLuDecomposition)},
      {"@ProductOfElementaryHouseholderReflectors", rule(2, 1, Form::Any, lowerOrgqr)},
      {"@Qr", rule(1, 2, Form::Any, lowerGeqrf)},
  });
  for (StringRef type : {"s", "d", "c", "z"}) {
    bool isComplex = type == "c" || type == "z";
    auto add = [&](StringRef routine, Rule lowering) {
      rules.insert({("@lapack_" + type + routine + "_ffi").str(), std::move(lowering)});
    };
    add("geqrf", rule(1, 2, Form::Any, lowerGeqrf));
    add("gesdd", rule(1, 5, Form::Any, lowerGesdd));
    add("getrf", rule(1, 3, Form::Any, lowerGetrf));
    add("potrf", rule(1, 2, Form::Square, lowerPotrf));
    add("trsm", {2, 1, lowerTrsm});
    add(isComplex ? "heevd" : "syevd", rule(1, 3, Form::Square, lowerSyevd));
    add(isComplex ? "ungqr" : "orgqr", rule(2, 1, Form::Any, lowerOrgqr));
  }
}

} // namespace kina::hlo
