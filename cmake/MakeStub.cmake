# Makes STUB, a shared library for TRIPLE with the symbols of LIBRARY and none of its code. Linking
# against it records the dependency and each symbol's version, as the real one would.
execute_process(COMMAND ${NM} --dynamic --defined-only --format=just-symbols ${LIBRARY}
                OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[A-Za-z0-9_]+@@GLIBC_[0-9.]+" symbols "${listing}")
list(FILTER symbols EXCLUDE REGEX "^[0-9]")

list(TRANSFORM symbols REPLACE "^(.+)$" ".globl \"\\1\"\n\"\\1\":\n" OUTPUT_VARIABLE definitions)
list(JOIN definitions "" definitions)
file(WRITE ${STUB}.s "${definitions}")

list(TRANSFORM symbols REPLACE "^.+@@" "" OUTPUT_VARIABLE versions)
list(REMOVE_DUPLICATES versions)
list(JOIN versions " {};\n" versions)
file(WRITE ${STUB}.versions "${versions} {};\n")

cmake_path(GET LIBRARY FILENAME name)
execute_process(COMMAND ${CLANG} --target=${TRIPLE} -fuse-ld=lld -nostdlib -shared -s ${STUB}.s
                        -Wl,-soname,${name},--version-script,${STUB}.versions -o ${STUB}
                COMMAND_ERROR_IS_FATAL ANY)
