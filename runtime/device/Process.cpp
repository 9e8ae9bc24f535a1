#include "device/Process.h"

#include "device/Backend.h"

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

namespace kina::rt::gpu {
namespace {

Process *known;
pid_t knownIn;

void *findMapping(const char *name) {
  FILE *maps = fopen("/proc/self/maps", "re");
  if (!maps)
    return nullptr;
  Message wanted;
  wanted.add("/memfd:%s", name);
  void *start = nullptr;
  char *line = nullptr;
  for (size_t room = 0; !start && getline(&line, &room, maps) > 0;)
    if (strstr(line, wanted.text()))
      start = reinterpret_cast<void *>(strtoull(line, nullptr, 16));
  free(line);
  fclose(maps);
  return start;
}

/// Where the system refuses a named mapping, this library gets a record to itself.
void *createMapping(const char *name) {
  int file = memfd_create(name, MFD_CLOEXEC);
  bool isNamed = file >= 0 && ftruncate(file, sizeof(Process)) == 0;
  void *start = mmap(nullptr, sizeof(Process), PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | (isNamed ? 0 : MAP_ANONYMOUS), isNamed ? file : -1, 0);
  if (file >= 0)
    close(file);
  return start == MAP_FAILED ? nullptr : start;
}

int findOrCreate(dl_phdr_info * /*object*/, size_t /*size*/, void *result) {
  // A forked child cannot use its parent's devices, so the name holds the process's number.
  if (pid_t self = getpid(); !known || knownIn != self) {
    Message name;
    name.add("kina-%s-%d-of-%d.", kina_rt_gpu_program.api->name, kSharedLayout, self);
    void *start = findMapping(name.text());
    __atomic_store_n(&known, static_cast<Process *>(start ? start : createMapping(name.text())),
                     __ATOMIC_RELEASE);
    knownIn = self;
  }
  *static_cast<Process **>(result) = known;
  return 1;
}

} // namespace

Process *Process::find() {
  // The loader holds a lock during the callback, the only one that all libraries already share.
  Process *found = nullptr;
  dl_iterate_phdr(findOrCreate, static_cast<void *>(&found));
  return found;
}

Process *Process::findQuickly() {
  Process *found = __atomic_load_n(&known, __ATOMIC_ACQUIRE);
  return found ? found : find();
}

SharedDevice *Process::deviceNumbered(int32_t number) const {
  for (SharedDevice *device : devices)
    if (device->number == number)
      return device;
  return nullptr;
}

void Process::closeIfUnused(SharedDevice &device) {
  if (device.contexts != 0 || device.pool.hasTensors())
    return;
  device.pool.releaseAll(device);
  SharedDevice **place = devices.begin();
  while (*place != &device)
    ++place;
  devices.erase(place);
  // This record is never destroyed, and leak checkers do not look into its mapping.
  if (devices.empty()) {
    devices.~List();
    memset(static_cast<void *>(&devices), 0, sizeof(devices));
  }
  kina_rt_gpu_program.api->close(*this, device);
}

} // namespace kina::rt::gpu
