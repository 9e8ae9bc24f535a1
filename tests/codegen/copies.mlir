// The end of a copy, whose length is known only in the call, goes to libc and not byte by byte.
// RUN: kina compile %s --emit=asm -o - --triple=x86_64-linux-gnu --cpu=x86-64-v3 | FileCheck %s
// RUN: kina compile %s --emit=asm -o - --triple=aarch64-linux-gnu --cpu=neoverse-n1 | FileCheck %s

// CHECK: {{(callq|jmp|bl|b)[[:space:]]+}}memcpy
func.func @main(%x: tensor<?xi8>) -> tensor<?xi8> {
  return %x : tensor<?xi8>
}
