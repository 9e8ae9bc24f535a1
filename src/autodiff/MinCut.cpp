#include "autodiff/MinCut.h"

#include <algorithm>

namespace kina::autodiff {

unsigned MinCut::addNode() {
  outgoing.emplace_back();
  return outgoing.size() - 1;
}

void MinCut::addEdge(unsigned from, unsigned to, double cost) {
  unsigned forward = edges.size(), back = forward + 1;
  outgoing[from].push_back(forward);
  edges.push_back({.to = to, .reverse = back, .room = cost});
  outgoing[to].push_back(back);
  edges.push_back({.to = from, .reverse = forward, .room = 0});
}

void MinCut::measureDistances() {
  distances.assign(outgoing.size(), kUnreached);
  distances[kSink] = 0;
  std::vector<unsigned> queue{kSink};
  for (size_t i = 0; i < queue.size(); ++i) {
    for (unsigned edge : outgoing[queue[i]]) {
      unsigned from = edges[edge].to;
      if (edges[edges[edge].reverse].room > 0 && distances[from] == kUnreached) {
        distances[from] = distances[queue[i]] + 1;
        queue.push_back(from);
      }
    }
  }
}

double MinCut::push(unsigned node, double limit) {
  if (node == kSink)
    return limit;
  for (unsigned &i = nextEdge[node]; i < outgoing[node].size(); ++i) {
    unsigned edge = outgoing[node][i];
    if (edges[edge].room <= 0 || distances[edges[edge].to] != distances[node] - 1)
      continue;
    if (double flow = push(edges[edge].to, std::min(limit, edges[edge].room)); flow > 0) {
      edges[edge].room -= flow;
      edges[edges[edge].reverse].room += flow;
      return flow;
    }
  }
  return 0;
}

void MinCut::solve() {
  for (measureDistances(); isOnSinkSide(kSource); measureDistances()) {
    nextEdge.assign(outgoing.size(), 0);
    while (push(kSource, kUncuttable) > 0) {
    }
  }
}

} // namespace kina::autodiff
