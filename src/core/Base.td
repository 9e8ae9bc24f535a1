// The `kina` dialect: what core IR needs beyond upstream's dialects.

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Kina_Dialect : Dialect {
  let name = "kina";
  let cppNamespace = "::kina";
  let summary = "Ops kept whole because a linalg.generic would lose what derivatives or kernels need";
  let useDefaultAttributePrinterParser = 1;
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::complex::ComplexDialect", "::mlir::func::FuncDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::math::MathDialect", "::mlir::scf::SCFDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

class Kina_Op<string mnemonic, list<Trait> traits = []> : Op<Kina_Dialect, mnemonic, traits> {
  let assemblyFormat = "`(` operands `)` attr-dict `:` functional-type(operands, results)";
}

class Kina_RegionOp<string mnemonic, list<Trait> traits = []>
    : Op<Kina_Dialect, mnemonic, !listconcat(traits, [RecursiveMemoryEffects])> {
  let assemblyFormat =
      "`(` operands `)` regions attr-dict `:` functional-type(operands, results)";
}

// Operands in several groups print each group apart.
class Kina_GroupedOp<string mnemonic, list<Trait> traits = []>
    : Op<Kina_Dialect, mnemonic, !listconcat(traits, [AttrSizedOperandSegments])>;

def Tensors : Variadic<AnyRankedTensor>;
