// The control groups whose limits bind this process.
#pragma once

namespace kina::rt {

/// A group's folder, in version 2 or in the hierarchy of one controller of version 1.
struct Cgroup {
  /// The number at `position` on a file's first line; 0 if it is missing or a word, such as "max".
  long readNumber(const char *file, int position = 0) const;

  const char *folder;
  bool isVersion2;
};

using CgroupVisitor = void (*)(const Cgroup &group, void *state);

/// Visits each group that this process is in for `controller`, and every group around those.
/// `root` is the folder that holds `proc` and `sys`; it is empty but in tests.
void forEachCgroup(const char *root, const char *controller, CgroupVisitor visit, void *state);

} // namespace kina::rt
