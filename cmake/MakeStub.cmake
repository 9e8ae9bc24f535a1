# Makes STUB, a shared library for TRIPLE with the symbols of LIBRARY and none of its code. Linking
# against it records the dependency and each symbol's version, as the real one would.
#
# A symbol gets its newest version that glibc 2.34 has, so that compiled libraries run there: of
# `hypot@GLIBC_2.2.5` and `hypot@@GLIBC_2.35`, the first. One that 2.34 lacks keeps its own.
execute_process(COMMAND ${NM} --dynamic --defined-only --format=just-symbols ${LIBRARY}
                OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[A-Za-z0-9_]+@@GLIBC_[0-9.]+" symbols "${listing}")
list(FILTER symbols EXCLUDE REGEX "^[0-9]")

set(too_new "@GLIBC_2\\.(3[5-9]|[4-9][0-9])$")
set(recent ${symbols})
list(FILTER recent INCLUDE REGEX ${too_new})
foreach(symbol IN LISTS recent)
  string(REGEX REPLACE "@.+" "" name ${symbol})
  string(REGEX MATCHALL "\n${name}@GLIBC_[0-9.]+" older "\n${listing}")
  list(FILTER older EXCLUDE REGEX ${too_new})
  if(older)
    list(SORT older COMPARE NATURAL)
    list(GET older -1 chosen)
    string(REGEX REPLACE ".+@" "${name}@@" chosen "${chosen}")
    list(REMOVE_ITEM symbols ${symbol})
    list(APPEND symbols ${chosen})
  endif()
endforeach()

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
