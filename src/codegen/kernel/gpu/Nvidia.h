// Instructions that only NVIDIA's GPUs have: tensor cores, and the copies that feed them. An
// address is a word that counts bytes in shared memory.
#pragma once

#include "codegen/kernel/gpu/ShaderCode.h"

namespace kina::gpu::nvidia {

/// What tensor cores multiply. One instruction takes 32 bytes of depth of any of them.
enum class Factor { S8, U8, BF16, F16, TF32 };
using Factors = std::array<Factor, 2>;

inline int64_t bytesOf(Factor factor) {
  return factor == Factor::TF32 ? 4 : factor >= Factor::BF16 ? 2 : 1;
}

Reg addressOf(Reg pointer);
/// Tells the driver that a warp agrees on `word`.
Reg uniform(Reg word);
Reg roundToTf32(Reg bits);

// Copies of 16 bytes from a buffer, which land some time before the wait for their group.

/// Writes zeros unless `isWanted` holds or is null.
void startCopy(Reg address, Reg pointer, Reg isWanted);
void endCopyGroup(Code &code);
void awaitCopyGroups(Code &code, int64_t leavingLatest);

// A warp's products.

/// Four matrices of 8 by 16 bytes. Each eight lanes give the addresses of one's rows.
Regs loadFragments(Reg address, bool transposes);
/// 16 by 8 sums, of which a lane has four.
Regs multiplyInWarp(Factors factors, ArrayRef<Reg> sums, ArrayRef<Reg> left, ArrayRef<Reg> right);

// Products of four warps, on sm_90a. They run in the background and read shared memory themselves.

/// A block of rows of 128 swizzled bytes, as the tensor cores are told of it.
struct SharedFactor {
  Reg descriptor;
  bool runsAlongDepth = true;
};

/// `panelBytes` is the distance to the block with the next 128 bytes of each row.
Reg describeBlock(Reg address, int64_t panelBytes);
/// Comes before a run of products. Gives `sums` back, so that they are set by then.
Regs beginProducts(ArrayRef<Reg> sums);
/// 64 rows of sums. The left factor is `fragments` if there are any.
Regs startProduct(Factors factors, ArrayRef<Reg> sums, bool accumulates, ArrayRef<Reg> fragments,
                  SharedFactor left, SharedFactor right);
void endProductGroup(Code &code);
/// Gives `sums` back, now fit to be read.
Regs awaitProductGroups(Code &code, int64_t leavingLatest, ArrayRef<Reg> sums = {});
/// Lets products and tile copies see this invocation's writes to shared memory, after a barrier.
void fenceSharedWrites(Code &code);

// Copies of whole boxes through a tile map, on sm_90a. An arrival is 8 bytes that count them in.

void initializeArrival(Reg arrival, int64_t count = 1);
void arrive(Reg arrival);
void expectBytes(Reg arrival, int64_t bytes);
void startTileCopy(Reg address, Reg map, ArrayRef<Reg> coordinates, Reg arrival);
/// Waits for the arrival's use number `use`, counted from 0.
void awaitArrival(Reg arrival, Reg use);

// Warps with different jobs, on sm_90a. Four that multiply as one are a *squad*.

constexpr int64_t kSquadSize = 128;

/// Adds a squad to the workgroup, which gives its registers to the others. One invocation of it
/// runs `body`, and then it ends, so later barriers do not count it.
void addCopier(ShaderCode &code, function_ref<void()> body);
/// A squad waits for its turn until another has passed it one.
void awaitTurn(Reg squad);
void passTurnTo(Reg squad);

/// Lets the next kernel start, and waits for the writes of those before this one.
void awaitEarlierKernels(ShaderCode &code);

} // namespace kina::gpu::nvidia
