// Linked into each sanitized program, so that it behaves the same whoever starts it.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <string.h>

// LLVM's and libstdc++'s inline code poisons memory that their uninstrumented libraries then use.
// A finding must not exit with 1, which tests take for a diagnosed error. Some tests preload a
// library, which then comes before ASan's.
const char *__asan_default_options(void) {
  return "allow_user_poisoning=0:detect_container_overflow=0:allocator_may_return_null=1:"
         "handle_abort=1:exitcode=70:verify_asan_link_order=0:print_suppressions=0";
}

const char *__ubsan_default_options(void) { return "print_stacktrace=1:exitcode=70"; }

// Open MPI, Vulkan's validation layer and the LLVM of the newer lavapipe lose blocks of their own.
// Only Open MPI calls vasprintf.
const char *__lsan_default_suppressions(void) {
  return "leak:libmpi.so\nleak:libpmix.so\nleak:libopen-\nleak:/openmpi/\nleak:vasprintf\n"
         "leak:libhwloc.so\nleak:libevent\nleak:libVkLayer_khronos_validation.so\n"
         "leak:/.venv/mesa/lib/libLLVM\n";
}

int __interceptor_dlclose(void *handle);

// The system's libraries stay loaded, and so does the newer lavapipe that the tests install. What
// the globals of a Vulkan driver or of Open MPI's plug-ins point to would otherwise count as
// leaked, by a module without a name.
int dlclose(void *handle) {
  struct link_map *library;
  dlinfo(handle, RTLD_DI_LINKMAP, &library);
  if (strstr(library->l_name, "-linux-gnu/") || strstr(library->l_name, "/.venv/mesa/"))
    return 0;
  return __interceptor_dlclose(handle);
}
