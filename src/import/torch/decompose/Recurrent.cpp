// Recurrent layers. Each is one loop over time, with the inputs' products taken ahead of it.
#include "import/torch/decompose/Rules.h"

namespace kina::torch {
namespace {

/// One direction of one layer.
struct Weights {
  Tensor ofInput, ofHidden;
  Maybe<Tensor> inputBias, hiddenBias, projection;
};

/// From the input's and the hidden state's products and the old state to the new one.
using Cell = Tensors (*)(const Tensor &input, const Tensor &hidden, const Tensors &state,
                         const Weights &);

Tensor gate(const Tensor &gates, int64_t which, int64_t count) {
  Int size = gates.size(-1) / count;
  return gates.slice(-1, size * which, size * (which + 1));
}

Tensors lstmCell(const Tensor &input, const Tensor &hidden, const Tensors &state,
                 const Weights &weights) {
  Tensor gates = input + hidden;
  Tensor memory =
      sigmoid(gate(gates, 1, 4)) * state[1] + sigmoid(gate(gates, 0, 4)) * tanh(gate(gates, 2, 4));
  Tensor output = sigmoid(gate(gates, 3, 4)) * tanh(memory);
  return {weights.projection ? linear(output, *weights.projection, {}) : output, memory};
}

Tensors gruCell(const Tensor &input, const Tensor &hidden, const Tensors &state, const Weights &) {
  Tensor reset = sigmoid(gate(input, 0, 3) + gate(hidden, 0, 3));
  Tensor update = sigmoid(gate(input, 1, 3) + gate(hidden, 1, 3));
  Tensor candidate = tanh(gate(input, 2, 3) + reset * gate(hidden, 2, 3));
  return {(state[0] - candidate) * update + candidate};
}

Tensors tanhCell(const Tensor &input, const Tensor &hidden, const Tensors &, const Weights &) {
  return {tanh(input + hidden)};
}

Tensors reluCell(const Tensor &input, const Tensor &hidden, const Tensors &, const Weights &) {
  return {(input + hidden).apply("aten.relu")};
}

/// Gives the last state, then every step's output.
Tensors runLayer(Graph &g, Cell cell, const Tensor &x, Tensors state, const Weights &weights,
                 bool isReverse) {
  Int count = x.size(0);
  Tensor inputs = linear(x, weights.ofInput, weights.inputBias);
  Tensor recurrent = weights.ofHidden.transpose(0, -1);
  state.push_back(g.full(join(count, state[0].sizes()), 0, x.dtype()));
  return g.loop(count, state, [&](const Int &step, const Tensors &carried) {
    Int time = isReverse ? count - 1 - step : step;
    Tensor hidden = matmul(carried[0], recurrent);
    hidden = weights.hiddenBias ? hidden + *weights.hiddenBias : hidden;
    Tensors next = cell(inputs.select(0, time), hidden, carried, weights);
    for (auto [value, old] : llvm::zip(next, carried))
      value = value.to(old.dtype()).expand(old.sizes());
    next.push_back(carried.back().withSelected(next[0], 0, time));
    return next;
  });
}

template <Cell TheCell>
Tensors runLayers(Graph &g, Tensor x, const Tensors &firstStates, const Tensors &parameters,
                  bool hasBiases, int64_t layerCount, double dropout, bool isTraining,
                  bool isBidirectional, bool isBatchFirst) {
  int64_t directions = isBidirectional ? 2 : 1, plainCount = hasBiases ? 4 : 2,
          total = parameters.size();
  bool isLstm = TheCell == lstmCell;
  int64_t each = layerCount >= 1 && layerCount <= total ? total / (layerCount * directions) : 0;
  if (!g.require((each == plainCount || (isLstm && each == plainCount + 1)) &&
                     each * layerCount * directions == total,
                 "needs the weights of each layer and direction") ||
      !g.require(x.rank() == 3 && firstStates.size() == (isLstm ? 2 : 1),
                 "needs a batch of sequences, and their first state") ||
      !g.require(!isTraining || dropout == 0 || layerCount == 1, kRandomRefusal))
    return {};
  x = isBatchFirst ? x.transpose(0, 1) : x;
  SmallVector<Tensors> lastStates(firstStates.size());
  for (int64_t layer = 0; layer < layerCount; ++layer) {
    Tensors outputs;
    for (int64_t index = layer * directions; index < (layer + 1) * directions; ++index) {
      ArrayRef<Tensor> own = ArrayRef(parameters).slice(index * each, each);
      Weights weights{own[0], own[1]};
      if (hasBiases)
        weights.inputBias = own[2], weights.hiddenBias = own[3];
      if (each > plainCount)
        weights.projection = own.back();
      Tensors state = llvm::map_to_vector<4>(
          firstStates, [&](const Tensor &all) { return all.select(0, index); });
      state = runLayer(g, TheCell, x, state, weights, /*isReverse=*/index % directions == 1);
      outputs.push_back(state.pop_back_val());
      for (auto [list, last] : llvm::zip_equal(lastStates, state))
        list.push_back(last);
    }
    x = cat(outputs, -1);
  }
  Tensors results = {isBatchFirst ? x.transpose(0, 1) : x};
  for (const Tensors &list : lastStates)
    results.push_back(stack(list, 0));
  return results;
}

template <Cell TheCell>
Tensors withOneState(Graph &g, Tensor x, Tensor state, const Tensors &parameters, bool hasBiases,
                     int64_t layerCount, double dropout, bool isTraining, bool isBidirectional,
                     bool isBatchFirst) {
  return runLayers<TheCell>(g, x, {state}, parameters, hasBiases, layerCount, dropout, isTraining,
                            isBidirectional, isBatchFirst);
}

} // namespace

void addRecurrentRules(Rules &r) {
  r.add("lstm.input", runLayers<lstmCell>);
  r.add("gru.input", withOneState<gruCell>);
  r.add("rnn_tanh.input", withOneState<tanhCell>);
  r.add("rnn_relu.input", withOneState<reluCell>);
}

} // namespace kina::torch
