#include "import/torch/decompose/Rules.h"

#include <numbers>

namespace kina::torch {

static Tensor scaled(Graph &g, const Term &x, const Term &factor, Type dtype) {
  return x.to(g, accumulatorType(dtype)) * factor;
}

static bool isOne(const Maybe<Term> &alpha) { return !alpha || alpha->known() == 1; }

template <Tensor (*Combine)(const Term &, const Term &)>
static Tensor withAlpha(Graph &g, Term x, Term y, Maybe<Term> alpha) {
  if (isOne(alpha))
    return Combine(x, y);
  Type dtype = resultType({x, y});
  return Combine(x.to(g, accumulatorType(dtype)), scaled(g, y, *alpha, dtype)).to(dtype);
}

static Tensor divide(Graph &g, Term x, Term y, Maybe<StringRef> mode) {
  if (!mode)
    return x / y;
  if (*mode == "floor")
    return floorDivide(x, y);
  g.require(*mode == "trunc", "needs the rounding mode \"floor\" or \"trunc\"");
  if (categoryOf(resultType({x, y})) == Category::Float)
    return (x / y).apply("aten.trunc");
  return binary("aten.div.Tensor_mode", x, y);
}

/// The gradient goes to `x` at a bound, and a bound of NaN wins.
static Tensor clamp(Graph &g, Tensor x, Maybe<Term> low, Maybe<Term> high) {
  auto limit = [&](const Term &bound, Tensor isBeyond) {
    if (bound.category() == Category::Float && std::isnan(bound.known().value_or(NAN)))
      isBeyond = isBeyond | unequal(bound, bound);
    x = where(isBeyond, bound, x);
  };
  g.require(low || high, "needs at least one bound");
  x = x.to(resultType({x, low.value_or(x), high.value_or(x)}));
  if (low)
    limit(*low, x < *low);
  if (high)
    limit(*high, x > *high);
  return x;
}

static Tensor isInfinite(Graph &g, Tensor x) {
  if (x.category() == Category::Complex)
    return isInfinite(g, x.apply("aten.real")) | isInfinite(g, x.apply("aten.imag"));
  return x.category() == Category::Float ? equal(abs(x), INFINITY)
                                         : g.full(x.sizes(), 0, g.boolean);
}

static Tensor replaceNonFinite(Tensor x, Maybe<Term> nan, Maybe<Term> high, Maybe<Term> low) {
  if (x.category() == Category::Complex) {
    Tensor real = replaceNonFinite(x.apply("aten.real"), nan, high, low);
    Tensor imaginary = replaceNonFinite(x.apply("aten.imag"), nan, high, low);
    return x.graph->emit("aten.complex", {real.value, imaginary.value}, x.dtype());
  }
  if (x.category() != Category::Float)
    return x;
  double most = FloatAttr::getValueAsDouble(
      APFloat::getLargest(cast<FloatType>(x.dtype()).getFloatSemantics()));
  Tensor finite = where(equal(x, INFINITY), high.value_or(most),
                        where(equal(x, -INFINITY), low.value_or(-most), x));
  return where(unequal(x, x), nan.value_or(0.0), finite).to(x.dtype());
}

/// It starts from the nearer end, so that both ends are exact.
static Tensor blend(Wide start, Wide end, Term weight) {
  Tensor span = end - start;
  return where(abs(weight.to(*start.graph, span.dtype())) < 0.5, start + span * weight,
               end - span * (1 - weight));
}

/// A primitive of two floats.
static Tensor onFloats(StringRef name, const Tensor &x, const Term &y) {
  Type dtype = resultType({x, y, 1.0});
  return binary(name, x.to(dtype), y.to(*x.graph, dtype));
}

static Tensor sign(Tensor x) {
  if (x.category() == Category::Complex)
    return where(equal(x, 0), x, x / abs(x));
  return x.category() == Category::Boolean ? x : (x > 0).to(x.dtype()) - (x < 0).to(x.dtype());
}

static Tensor signBit(Graph &g, Tensor x) {
  return x.category() == Category::Float
             ? onFloats("aten.copysign.Tensor", Term(1).to(g, x.dtype()), x) < 0
             : x < 0;
}

/// It scales by the longer side, so that no square overflows. Even beside NaN, infinity wins.
static Tensor hypotenuse(Tensor x, Tensor y) {
  Type dtype = resultType({x, y, 1.0});
  x = abs(x.to(dtype).widen()), y = abs(y.to(dtype).widen());
  Tensor longer = larger(x, y), ratio = smaller(x, y) / where(equal(longer, 0), 1, longer);
  return where(equal(x, INFINITY) | equal(y, INFINITY), INFINITY, longer * sqrt(1 + ratio * ratio))
      .to(dtype);
}

static Tensor angle(Tensor x) {
  if (x.category() == Category::Complex)
    return binary("aten.atan2", x.apply("aten.imag"), x.apply("aten.real"));
  x = x.toFloat();
  return where(x < 0, std::numbers::pi, where(x >= 0, 0, x));
}

static void addArithmetic(Rules &r) {
  r.add("add.Tensor add.Scalar add.int add.float add.float_int", withAlpha<operator+ >);
  r.add("sub.Tensor sub.Scalar sub.int sub.float", withAlpha<operator- >);
  r.add("rsub.Tensor rsub.Scalar", [](Graph &g, Term x, Term y, Maybe<Term> alpha) {
    return withAlpha<operator- >(g, y, x, alpha);
  });
  r.add("mul.Tensor mul.Scalar mul.int mul.float mul.int_float mul.float_int",
        [](Term x, Term y) { return x * y; });
  r.add("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode div.int div.float", divide);
  r.add("floor_divide floor_divide.Scalar floordiv.int floordiv.float", floorDivide);
  r.add("remainder.Tensor remainder.Scalar remainder.int remainder.float",
        [](Term x, Term y) { return remainder(x, y); });
  r.add("fmod.Tensor fmod.Scalar", [](Term x, Term y) { return binary("aten.fmod.Tensor", x, y); });
  r.add("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar", power);
  r.add("square", [](Tensor x) { return power(x, 2); });
  r.add("reciprocal", [](Tensor x) { return 1 / x; });
  r.add("maximum max.other torch.prim.max.int torch.prim.max.float", larger);
  r.add("minimum min.other torch.prim.min.int torch.prim.min.float", smaller);
  r.add("clamp clamp.Tensor", clamp);
  r.add("clamp_min clamp_min.Tensor",
        [](Graph &g, Tensor x, Term low) { return clamp(g, x, low, {}); });
  r.add("clamp_max clamp_max.Tensor",
        [](Graph &g, Tensor x, Term high) { return clamp(g, x, {}, high); });
  r.add("addcmul", [](Tensor x, Tensor y, Tensor z, Term scale) { return x + y * scale * z; });
  r.add("addcdiv", [](Tensor x, Tensor y, Tensor z, Term scale) { return x + y * scale / z; });
  r.add("lerp.Tensor lerp.Scalar", blend);
  r.add("neg", [](Tensor x) { return -x; });
  r.add("abs", [](Tensor x) { return abs(x); });
  r.add("sign sgn", sign);
  r.add("signbit", signBit);
  r.add("copysign.Tensor copysign.Scalar",
        [](Tensor x, Term y) { return onFloats("aten.copysign.Tensor", x, y); });
  r.add("fmax", [](Tensor x, Tensor y) { return where((x >= y) | unequal(y, y), x, y); });
  r.add("fmin", [](Tensor x, Tensor y) { return where((x <= y) | unequal(y, y), x, y); });
}

static void addFunctions(Rules &r) {
  r.add("acos acosh asin asinh atan atanh cos cosh digamma erf erfc exp expm1 lgamma log log10 "
        "log1p log2 rsqrt sigmoid sin sinh sqrt tan tanh",
        [](Graph &g, Tensor x) { return x.toFloat().apply(nameOf(g.source)); });
  r.add("ceil floor round trunc", [](Graph &g, Tensor x) {
    return x.category() >= Category::Float ? x.apply(nameOf(g.source)) : x;
  });
  r.add("frac", [](Tensor x) { return x - x.apply("aten.trunc"); });
  r.add("exp2", [](Wide x) { return power(2, x); });
  r.add("atan2", [](Tensor y, Tensor x) { return onFloats("aten.atan2", y, x); });
  r.add("hypot", hypotenuse);
  r.add("angle", angle);
  r.add("nan_to_num", replaceNonFinite);
}

static void addLogic(Rules &r) {
  r.add("eq.Tensor eq.Scalar eq.int eq.float", [](Term x, Term y) { return equal(x, y); });
  r.add("ne.Tensor ne.Scalar ne.int ne.float", unequal);
  r.add("lt.Tensor lt.Scalar lt.int lt.float", [](Term x, Term y) { return x < y; });
  r.add("le.Tensor le.Scalar le.int le.float", [](Term x, Term y) { return x <= y; });
  r.add("gt.Tensor gt.Scalar gt.int gt.float", [](Term x, Term y) { return x > y; });
  r.add("ge.Tensor ge.Scalar ge.int ge.float", [](Term x, Term y) { return x >= y; });
  r.add("isnan", [](Tensor x) { return unequal(x, x); });
  r.add("isinf", isInfinite);
  r.add("isfinite", [](Graph &g, Tensor x) { return equal(x, x) & ~isInfinite(g, x); });
  r.add("bitwise_and.Tensor bitwise_and.Scalar __and__.Tensor __and__.Scalar __and__.bool",
        [](Term x, Term y) { return x & y; });
  r.add("bitwise_or.Tensor bitwise_or.Scalar __or__.Tensor __or__.Scalar __or__.bool",
        [](Term x, Term y) { return x | y; });
  r.add("bitwise_xor.Tensor bitwise_xor.Scalar __xor__.Tensor __xor__.Scalar",
        [](Term x, Term y) { return binary("aten.bitwise_xor.Tensor", x, y); });
  r.add("bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar __lshift__.Scalar "
        "__lshift__.Tensor",
        [](Term x, Term y) { return binary("aten.bitwise_left_shift.Tensor", x, y); });
  r.add("bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar __rshift__.Scalar "
        "__rshift__.Tensor",
        [](Term x, Term y) { return binary("aten.bitwise_right_shift.Tensor", x, y); });
  r.add("bitwise_not", [](Tensor x) { return ~x; });
  r.add("logical_and",
        [](Graph &g, Tensor x, Tensor y) { return x.to(g.boolean) & y.to(g.boolean); });
  r.add("logical_or",
        [](Graph &g, Tensor x, Tensor y) { return x.to(g.boolean) | y.to(g.boolean); });
  r.add("logical_xor",
        [](Graph &g, Tensor x, Tensor y) { return unequal(x.to(g.boolean), y.to(g.boolean)); });
  r.add("logical_not", [](Graph &g, Tensor x) { return ~x.to(g.boolean); });
  r.add("where.self where.Scalar where.ScalarSelf where.ScalarOther", where);
  r.add("masked_fill.Scalar masked_fill.Tensor", [](Graph &g, Tensor x, Tensor mask, Term value) {
    return where(mask, value.to(g, x.dtype()), x);
  });
}

static Tensor convertTo(Tensor x, Maybe<Type> dtype) { return x.to(dtype.value_or(x.dtype())); }

static void addConversions(Rules &r) {
  r.add("to.dtype to.dtype_layout _to_copy torch.prims.convert_element_type", convertTo);
  r.add("to.device", [](Tensor x, Ignored, Type dtype) { return x.to(dtype); });
  r.add("type_as to.other", [](Tensor x, Tensor other) { return x.to(other.dtype()); });
  r.add("alias clone contiguous lift_fresh_copy", [](Tensor x) { return x; });
  r.add("detach", [](Tensor x) { return x.category() >= Category::Float ? x.detach() : x; });
  r.add("copy", [](Tensor x, Tensor source) { return source.to(x.dtype()).expand(x.sizes()); });
}

void addPointwiseRules(Rules &rules) {
  addArithmetic(rules);
  addFunctions(rules);
  addLogic(rules);
  addConversions(rules);
}

} // namespace kina::torch
