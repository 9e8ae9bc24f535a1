#pragma once

#include "llvm/ADT/StringRef.h"

#include <random>
#include <string>

namespace kina::fuzz {

/// Makes one change to the tokens of `text`, perhaps with a piece of `donor`. Unlike a change to
/// its bytes, that often leaves text that parses, and so reaches the checks behind the parser.
std::string mutateTokens(llvm::StringRef text, llvm::StringRef donor, std::minstd_rand &random);

/// The same for the fields of a protocol buffer.
std::string mutateFields(llvm::StringRef message, llvm::StringRef donor, std::minstd_rand &random);

} // namespace kina::fuzz
