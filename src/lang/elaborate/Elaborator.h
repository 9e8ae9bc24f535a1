// The elaborator checks a program and emits its core IR in one walk. It evaluates the source at
// compile time: functions, handlers and constants are used up, and each tensor operation leaves ops
// behind. This header is shared by the files of that walk, one for each section below.
#pragma once

#include "lang/Compile.h"
#include "lang/elaborate/Term.h"

#include "llvm/Support/SaveAndRestore.h"

namespace kina::lang {

/// The stack that the elaborator must be given. It recurses once for each call in a chain of
/// functions; only the pages that it touches are ever committed.
size_t stackBytes();

/// A handler, or a declared effect row, around the code being elaborated.
struct Activation {
  Activation *outer;
  const Handler *handler;
  const Row *row;
  /// The handler's state at this point of the program; null when it has none.
  Ref state;
  /// How many `map`s were around it.
  unsigned mapDepth;
};

/// Ops elaborated before the op that will hold them is known. Its inputs are placeholders, which
/// become block arguments in the end.
struct Fragment {
  Block *block;
  Ref result = nullptr;
  /// The handlers' states that it changes: a position in `Elaborator::states()`, and the new state.
  SmallVector<size_t, 2> changed;
  Refs newStates;

  /// The states after it, given those before.
  Refs statesAfter(ArrayRef<Ref> before) const;
};

/// A function, elaborated for one set of argument types and handlers.
struct Instance {
  /// Null while it is being elaborated, and if it has an error.
  func::FuncOp function;
  bool isDone = false;
  bool hasEffects = false;
  /// Outer values that it reads, passed after its arguments and states.
  SmallVector<Value> captures;
  /// The positions of the states that it takes.
  SmallVector<size_t, 2> usedStates;
  Fragment body = {};
  /// The first call's arguments.
  Ref arguments = nullptr;
};

class Elaborator {
public:
  Elaborator(Reporter &reporter, MLIRContext &context, ImportFn importMlir);
  ~Elaborator();

  // Expressions.cpp

  Ref evaluate(const Node &node, Frame &frame);
  void bind(const Node &pattern, Ref term, Frame &frame);
  /// Evaluates a `Call` node's callee and arguments.
  Ref evaluateCall(const Node &node, Frame &frame, Call &call);

  // Elaborator.cpp

  template <typename T, typename... Args>
  T *make(Args &&...args) {
    T *term = new T(std::forward<Args>(args)...);
    terms.emplace_back(term);
    return term;
  }
  /// Null if an item is.
  Ref tuple(ArrayRef<Ref> items);
  Ref integer(Size size);
  /// `like` with another IR value.
  const TensorTerm *withValue(const TensorTerm &like, Value value);
  const TensorTerm *moveTo(const TensorTerm &array, Place place);
  /// Moves tensors that the host has just made to the places that their types name.
  Ref placeNew(Ref tree);
  /// The term with each of its tensors standing for the next of `values`.
  Ref withValues(Ref term, ValueRange values);
  /// Rebuilds a term's tuples and records around new leaves; null if one is.
  Ref mapLeaves(Ref term, function_ref<Ref(Ref)> change);
  /// The same for terms of one structure, which is the first's. `what` names them in errors.
  Ref zipLeaves(ArrayRef<Argument> trees, const Twine &what,
                function_ref<Ref(ArrayRef<Argument>)> combine);
  Frame &newFrame(const FunctionSyntax &function, const Frame *outer);
  Size newSize(StringRef name, Value value, Span origin);
  Type typeOf(Element element) { return mlirTypeOf(element, b.getContext()); }
  RankedTensorType typeOf(const TensorTerm &array);
  Report &error(Span span, const Twine &text);
  /// Gives the next ops this place in the source.
  void at(Span span) { b.setLoc(reporter.locate(span)); }
  /// These add to the inspection, if there is one.
  void noteValue(const Node &node, Ref term);
  void noteApplication(const Node &function, ArrayRef<Ref> arguments, Ref result);
  /// Adds a built-in function.
  Native &define(StringRef name, unsigned fewest, unsigned most, Native::Body body);

  // Fragments.cpp

  Block *newBlock();
  /// The term with a placeholder for each tensor.
  Ref placeholdersFor(Ref term);
  /// Runs `body` in a new block, starting from `entryStates`, and leaves the states as they were.
  Fragment elaborate(ArrayRef<Ref> entryStates, function_ref<Ref()> body);
  /// Moves a fragment's ops to the end of `block`, with `arguments` for its `placeholders`.
  void adopt(const Fragment &fragment, Block &block, ValueRange placeholders, ValueRange arguments);
  /// Moves a fragment's ops to here. Terms may go on naming its placeholders.
  void splice(const Fragment &fragment, ValueRange placeholders, ValueRange arguments);
  /// Whether `term` has a size that only exists inside the fragment.
  bool hasInnerSize(const Fragment &fragment, Ref term);
  LogicalResult requireOuterSizes(const Fragment &fragment, Span span);
  /// The state of each handler in scope that has one, innermost first.
  Refs states() const;
  void setStates(ArrayRef<Ref> all);
  void setStates(ArrayRef<size_t> positions, Ref tupleOfStates);
  /// A tuple of the states at `positions`.
  Ref pickStates(ArrayRef<Ref> all, ArrayRef<size_t> positions);
  /// Ends the elaboration: no term may be used afterwards.
  void discardScratch();

  // Types.cpp

  Ref evaluateType(const Node &node, Frame &frame);
  /// Evaluates a `TensorType`, `RepeatedType` or `FunctionType` node.
  Ref constructType(const Node &node, Frame &frame);
  const Row *evaluateRow(const Node &node, Frame &frame);
  /// Checks a value against a type, which its constants take. `what` names the value in errors.
  Ref conform(Argument value, Ref type, const Twine &what);

  // Signatures.cpp

  /// Binds a function's generics in `frame`, and gives the arguments in their declared types.
  const Group *bindSignature(const Closure &callee, const Call &call, Frame &frame);

  // Calls.cpp

  Ref apply(Argument callee, const Call &call);
  /// `apply`, for arguments that have no place of their own in the source.
  Ref applyTo(Argument callee, ArrayRef<Ref> arguments);
  /// The arguments in the types that the callee declares, if it does.
  const Group *declaredArguments(Argument callee, const Call &call);
  /// Binds the parameters and elaborates the body here.
  Ref enter(const Closure &callee, ArrayRef<Ref> arguments, Frame &frame);

  // Handlers.cpp

  void declareEffect(const Node &node, Frame &frame);
  Ref makeHandler(const Node &node, Frame &frame);
  Ref handle(const Node &node, Frame &frame);
  Ref perform(Ref operation, const Call &call);
  Ref withinRow(const Row *row, function_ref<Ref()> body);

  // Files.cpp

  /// Parses and evaluates a buffer of the SourceMgr.
  Ref evaluateFile(unsigned buffer);
  Ref import(const Node &node);

  Reporter &reporter;
  Builder b;
  OwningOpRef<ModuleOp> module;
  /// Adds a function to the module, under a name like its own that is still free.
  void addFunction(func::FuncOp function);

  llvm::StringMap<Ref> globals;
  const Effect *ioEffect, *randomEffect;
  /// Holds the `let`s outside the entries.
  Block *topLevel;
  /// The number of ranks, and the quotients by it, so that equal ones are one size.
  llvm::StringMap<Size> rankSizes;
  /// The innermost one.
  Activation *handlers = nullptr;
  unsigned mapDepth = 0;
  /// Set while checking a function that nobody calls, whose handlers are unknown.
  bool assumesHandlers = false;
  /// Each closure of the user's, and the literals that have been elaborated.
  std::vector<const Closure *> closures;
  DenseSet<const Node *> entered;
  /// The functions that had no name in the source.
  DenseSet<Operation *> anonymous;
  /// Set when an editor asks. Files with syntax errors are then evaluated too.
  Inspection *inspection = nullptr;

private:
  Ref evaluateNode(const Node &node, Frame &frame);
  Ref callClosure(const Closure &callee, const Call &call);
  Ref instantiate(const Closure &callee, const Group &arguments, Frame &frame,
                  const std::string &key);
  Ref callInstance(const Instance &instance, const Group &arguments);
  Ref runClause(Activation &activation, const Closure &clause, const Call &call);

  struct ActiveCall {
    Span span;
    const Closure *callee;
  };
  std::vector<ActiveCall> callStack;
  DenseMap<const Node *, unsigned> activeCounts;
  llvm::StringMap<Instance> instances;
  /// Counts the performs, to tell which functions depend on their handlers.
  size_t performCount = 0;
  /// The stack pointer when the walk began.
  uintptr_t stackBase;
  /// Set by an error after which going on could take for ever.
  bool isAbandoned = false;

  ImportFn importMlir;
  /// By real path. A file that is still being evaluated has no value yet.
  llvm::StringMap<std::optional<Ref>> files;
  llvm::StringMap<unsigned> nameCounts;

  SyntaxArena syntax;
  std::vector<std::unique_ptr<Term>> terms;
  std::deque<Frame> frames;
  std::deque<Row> rows;
  std::deque<SizeVariable> sizeVariables;
  /// Terms may name the values of ops that are no longer wanted, so those die only in the end.
  std::deque<Block> scratch;
};

/// Whether `value` is defined in `block`, at any depth.
bool isDefinedIn(Value value, Block &block);

// Control.cpp
Ref elaborateIf(Elaborator &e, const Node &node, Frame &frame);
// Derivatives.cpp: `handle` with `reverseMode`, `forwardMode` or `checkpoint`.
Ref elaborateTransform(Elaborator &e, const Handler &handler, const Node &body, Frame &frame);
// Entries.cpp: turns the file's value into public functions. Its `let`s left their ops in `lets`.
// Ends the elaboration.
void emitEntries(Elaborator &e, Argument value, Block &lets);
// Tidy.cpp: removes what is unused, and inlines the nameless functions that are called once.
void tidy(ModuleOp module, const DenseSet<Operation *> &anonymous);

} // namespace kina::lang
