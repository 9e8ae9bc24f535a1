// Source files and their imports.

#include "core/Entry.h"
#include "core/Inline.h"
#include "lang/Inspection.h"
#include "lang/builtins/Builtins.h"
#include "lang/syntax/Lexer.h"
#include "support/Limits.h"
#include "support/Source.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

namespace kina::lang {

static std::string realPathOf(StringRef path) {
  SmallString<128> real;
  return llvm::sys::fs::real_path(path, real) ? path.str() : real.str().str();
}

Ref Elaborator::evaluateFile(unsigned buffer) {
  const llvm::MemoryBuffer &source = *reporter.sources.getMemoryBuffer(buffer);
  std::optional<Ref> &value = files[realPathOf(source.getBufferIdentifier())];
  FunctionSyntax *file = inspection ? &parseLeniently(source.getBuffer(), syntax, reporter)
                                    : parse(source.getBuffer(), syntax, reporter);
  if (inspection && buffer == reporter.sources.getMainFileID())
    inspection->file = file;
  if (!file)
    return *(value = nullptr);
  resolveNames(*file, llvm::to_vector(globals.keys()), reporter);
  // A file's value is the same wherever it is imported.
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToEnd(topLevel);
  llvm::SaveAndRestore<Activation *> noHandlers(handlers, nullptr);
  llvm::SaveAndRestore noMaps(mapDepth, 0U);
  llvm::SaveAndRestore strict(assumesHandlers, false);
  return *(value = evaluate(*file->body, newFrame(*file, nullptr)));
}

/// An imported function's argument or result as a type, with -1 for a dynamic size.
static TensorTerm *importedType(Elaborator &e, Type type, bool isUnsignedType, const Call &call) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  for (size_t i = 0; tensor && i < std::size(kElementNames); ++i) {
    auto element = Element(i);
    if (e.typeOf(element) != tensor.getElementType() ||
        (isInteger(element) && isUnsigned(element) != isUnsignedType))
      continue;
    Shape shape;
    for (int64_t size : tensor.getShape())
      shape.emplace_back(ShapedType::isDynamic(size) ? -1 : size);
    return e.make<TensorTerm>(element, shape);
  }
  std::string spelling;
  llvm::raw_string_ostream(spelling) << type;
  return e.error(call.span,
                 quoted(call.name) + " uses " + spelling + ", which Kina has no type for");
}

static Ref callImported(Elaborator &e, func::FuncOp function, const Call &call) {
  Arguments leaves;
  for (const Argument &argument : call.arguments) {
    if (failed(requireTree(e, argument, "an imported function's argument")))
      return nullptr;
    forEachLeaf(argument.term,
                [&](Ref leaf, StringRef) { leaves.push_back({leaf, argument.span}); });
  }
  if (leaves.size() != function.getNumArguments())
    return e.error(call.span, quoted(call.name) + " takes " +
                                  counted(function.getNumArguments(), "tensor") +
                                  ", but it is given " + Twine(leaves.size()));
  SmallVector<Value> operands;
  for (auto [i, type] : llvm::enumerate(function.getArgumentTypes())) {
    TensorTerm *wanted = importedType(e, type, bool(function.getArgAttr(i, kUnsignedAttr)), call);
    if (!wanted)
      return nullptr;
    for (auto [size, given] : llvm::zip(wanted->shape, shapeOf(leaves[i].term)))
      if (size == Size(-1))
        size = given;
    Ref operand =
        e.conform(leaves[i], wanted, "tensor " + Twine(i + 1) + " of " + quoted(call.name));
    if (!operand)
      return nullptr;
    operands.push_back(e.b.castShape(cast<TensorTerm>(operand)->value, type));
  }
  FailureOr<Place> place = meetPlaces(e, leaves, call.span);
  if (failed(place))
    return nullptr;
  Refs results;
  for (OpResult value : func::CallOp::create(e.b, function, operands).getResults()) {
    TensorTerm *result =
        importedType(e, value.getType(),
                     bool(function.getResultAttr(value.getResultNumber(), kUnsignedAttr)), call);
    if (!result)
      return nullptr;
    for (auto [dim, size] : llvm::enumerate(result->shape))
      if (size == Size(-1))
        size = e.newSize("?", e.b.index(e.b.size(value, dim)), call.span);
    result->place = *place;
    result->value = value;
    results.push_back(result);
  }
  return results.size() == 1 ? results[0] : e.tuple(results);
}

static Ref recordOfFunctions(Elaborator &e, ModuleOp module) {
  auto functions = llvm::to_vector(
      llvm::make_filter_range(module.getOps<func::FuncOp>(), [](func::FuncOp function) {
        return function.isPublic() && !function.isExternal();
      }));
  if (failed(inlineCalls(module, entryBlocksOf(module))))
    return nullptr;
  Refs natives;
  SmallVector<StringRef> names;
  for (func::FuncOp function : functions) {
    names.push_back(function.getName());
    function->remove();
    e.addFunction(function);
    natives.push_back(
        e.make<Native>(names.back(), 0, Native::kAny, [function](Elaborator &e, const Call &call) {
          return callImported(e, function, call);
        }));
  }
  return e.make<Group>(natives, names);
}

/// A second name for a file may come to mean another file, so the cache must know of it too.
static void noteOtherName(llvm::SourceMgr &sources, StringRef path) {
  for (unsigned id = 1; id <= sources.getNumBuffers(); ++id)
    if (sources.getMemoryBuffer(id)->getBufferIdentifier() == path)
      return;
  if (std::optional<SourceBuffer> source = llvm::expectedToOptional(readSourceFile(path)))
    sources.AddNewSourceBuffer(std::move(*source), SMLoc());
}

Ref Elaborator::import(const Node &node) {
  std::string written = unescape(node[0].text);
  SmallString<128> path;
  if (llvm::sys::path::is_relative(written))
    path = llvm::sys::path::parent_path(reporter.fileOf(node.span));
  llvm::sys::path::append(path, written);
  std::string real = realPathOf(path);
  if (auto known = files.find(real); known != files.end()) {
    if (!known->second)
      return error(node.span, "this import forms a cycle: " + lang::quoted(written) +
                                  " is already being imported");
    noteOtherName(reporter.sources, path);
    return *known->second;
  }
  size_t openCount = llvm::count_if(files, [](const auto &file) { return !file.second; });
  if (openCount > limits::kDeepestNesting)
    return error(node.span, "imports are nested too deeply: over " +
                                Twine(limits::kDeepestNesting) + " levels");
  llvm::Expected<SourceBuffer> source = readSourceFile(path);
  if (!source)
    return error(node[0].span, toString(source.takeError()));
  bool isKina = isKinaSource(**source);
  unsigned buffer = reporter.sources.AddNewSourceBuffer(std::move(*source), SMLoc());
  if (isKina)
    return evaluateFile(buffer);
  OwningOpRef<ModuleOp> imported = importMlir(path);
  Ref functions = imported ? recordOfFunctions(*this, *imported) : nullptr;
  files[real] = functions;
  if (!functions)
    return error(node.span, "cannot import " + lang::quoted(written));
  return functions;
}

} // namespace kina::lang
