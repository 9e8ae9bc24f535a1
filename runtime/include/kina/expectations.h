// What a program asks of a checkpoint, beyond the tensors that it takes. A file with more layers,
// or with another RoPE base, has all of those too, and would run as a different model.
//
// The compiler writes them as text, which a library carries. Each line is one of these, with tabs
// between its fields:
//
//   whole               the program takes every tensor, as it must of any GGUF file
//   unread PATTERN      but for those whose names match, by fnmatch
//   key NAME VALUE      a GGUF file that has this key gives it this value
//   needed NAME VALUE   the same, and a file that names its architecture has the key
//
// A value is `*` for any, `"` and then a string, or the bits of an f64 in hexadecimal.
#pragma once

namespace kina::rt::expects {

constexpr char kWhole[] = "whole", kUnread[] = "unread", kKey[] = "key", kNeeded[] = "needed";

} // namespace kina::rt::expects
