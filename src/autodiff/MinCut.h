#pragma once

#include <limits>
#include <vector>

namespace kina::autodiff {

/// A cheapest set of edges that separates a source from a sink, by Dinic's algorithm.
class MinCut {
public:
  static constexpr unsigned kSource = 0, kSink = 1;
  static constexpr double kUncuttable = std::numeric_limits<double>::infinity();

  unsigned addNode();
  /// Every path from the source to the sink must have an edge that can be cut.
  void addEdge(unsigned from, unsigned to, double cost);
  /// Finds the cut with the fewest nodes on the sink's side.
  void solve();
  bool isOnSinkSide(unsigned node) const { return distances[node] != kUnreached; }

private:
  static constexpr unsigned kUnreached = std::numeric_limits<unsigned>::max();

  struct Edge {
    unsigned to;
    /// The edge back, which gains the room that this one loses.
    unsigned reverse;
    double room;
  };

  void measureDistances();
  double push(unsigned node, double limit);

  std::vector<Edge> edges;
  std::vector<std::vector<unsigned>> outgoing{2};
  /// To the sink, along edges with room.
  std::vector<unsigned> distances;
  std::vector<unsigned> nextEdge;
};

} // namespace kina::autodiff
