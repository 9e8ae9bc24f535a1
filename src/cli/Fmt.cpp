// `kina fmt`.
#include "cli/Commands.h"
#include "format/Format.h"
#include "support/OutputFiles.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

namespace kina::cli {

namespace fs = llvm::sys::fs;

/// Adds the `.kina` files in and below a folder, but for those that are hidden or behind a link.
static llvm::Error listFolder(StringRef folder, std::vector<std::string> &paths) {
  size_t first = paths.size();
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error, /*follow_symlinks=*/false), end;
       !error && entry != end; entry.increment(error)) {
    StringRef name = llvm::sys::path::filename(entry->path());
    if (name.starts_with("."))
      entry.no_push();
    else if (name.ends_with(".kina") && entry->type() != fs::file_type::symlink_file &&
             fs::is_regular_file(entry->path()))
      paths.push_back(entry->path());
  }
  std::sort(paths.begin() + first, paths.end());
  if (error)
    return llvm::createStringError("cannot list all of '" + folder + "': " + error.message());
  return llvm::Error::success();
}

static llvm::Error formatPath(const std::string &path, bool onlyChecks) {
  auto file = llvm::MemoryBuffer::getFileOrSTDIN(path);
  if (!file)
    return llvm::createStringError("cannot read '" + path + "': " + file.getError().message());
  llvm::Expected<std::string> bytes = format::formatFile(**file);
  if (!bytes)
    return bytes.takeError();
  if (!onlyChecks && (path == "-" || !fs::is_regular_file(path))) {
    llvm::outs() << *bytes;
    return llvm::Error::success();
  }
  if (*bytes == (*file)->getBuffer())
    return llvm::Error::success();
  if (onlyChecks)
    return llvm::make_error<Diagnosed>(
        ((*file)->getBufferIdentifier() + ": error: it is not formatted; run `kina fmt`\n").str());
  // Replacing a file asks only its folder's permission.
  if (std::error_code error = fs::access(path, fs::AccessMode::Write))
    return llvm::createStringError("cannot write '" + path + "': " + error.message());
  return replaceFiles(NewFile(path, *bytes));
}

llvm::Error fmt(ArrayRef<StringRef> arguments) {
  bool onlyChecks = false;
  SmallVector<StringRef> operands;
  for (StringRef argument : arguments) {
    if (argument == "--check" || argument == "-check")
      onlyChecks = true;
    else if (argument.size() > 1 && argument.starts_with("-"))
      return llvm::make_error<UsageError>("unknown flag '" + argument + "'");
    else
      operands.push_back(argument);
  }
  if (operands.empty())
    return llvm::make_error<UsageError>("no file or folder was given");

  // One file's error does not stop the others.
  llvm::Error errors = llvm::Error::success();
  std::vector<std::string> paths;
  for (StringRef operand : operands) {
    if (operand != "-" && fs::is_directory(operand))
      errors = llvm::joinErrors(std::move(errors), listFolder(operand, paths));
    else
      paths.push_back(operand.str());
  }
  for (const std::string &path : paths)
    errors = llvm::joinErrors(std::move(errors), formatPath(path, onlyChecks));
  return errors;
}

} // namespace kina::cli
