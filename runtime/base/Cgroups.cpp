#include "base/Cgroups.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

namespace kina::rt {

long Cgroup::readNumber(const char *file, int position) const {
  char path[2 * PATH_MAX], line[64] = {};
  snprintf(path, sizeof(path), "%s/%s", folder, file);
  if (FILE *stream = fopen(path, "re")) {
    if (!fgets(line, sizeof(line), stream))
      line[0] = '\0';
    fclose(stream);
  }
  char *rest = line;
  long number = 0;
  for (int i = 0; i <= position; ++i)
    number = strtol(rest, &rest, 10);
  return number;
}

/// Whether `name` is one of the words, which commas separate.
static bool isListed(char *words, const char *name) {
  while (const char *word = strsep(&words, ","))
    if (strcmp(word, name) == 0)
      return true;
  return false;
}

void forEachCgroup(const char *root, const char *controller, CgroupVisitor visit, void *state) {
  char folder[PATH_MAX];
  snprintf(folder, sizeof(folder), "%s/proc/self/cgroup", root);
  FILE *groups = fopen(folder, "re");
  if (!groups)
    return;
  // Each line is `id:controllers:/path`, with no controllers in version 2.
  for (char line[PATH_MAX]; fgets(line, sizeof(line), groups);) {
    line[strcspn(line, "\n")] = '\0';
    char *path = line;
    strsep(&path, ":");
    char *controllers = strsep(&path, ":");
    bool isVersion2 = path && *controllers == '\0';
    if (!path || !(isVersion2 || isListed(controllers, controller)))
      continue;
    // In a container, the group that limits it may be mounted as the topmost.
    for (char *end = path + strlen(path); end; end = strrchr(path, '/')) {
      *end = '\0';
      snprintf(folder, sizeof(folder), "%s/sys/fs/cgroup/%s%s", root, isVersion2 ? "" : controller,
               path);
      visit({folder, isVersion2}, state);
    }
  }
  fclose(groups);
}

} // namespace kina::rt
