// Linked into each sanitized program, so that it behaves the same whoever starts it.

// LLVM's and libstdc++'s inline code poisons memory that their uninstrumented libraries then use.
// A finding must not exit with 1, which tests take for a diagnosed error.
const char *__asan_default_options(void) {
  return "allow_user_poisoning=0:detect_container_overflow=0:allocator_may_return_null=1:"
         "handle_abort=1:exitcode=70";
}

const char *__ubsan_default_options(void) { return "print_stacktrace=1:exitcode=70"; }
