#include "formats/TensorFile.h"

#include "formats/Npy.h"
#include "formats/OutputFile.h"

namespace kina::rt {

static bool hasExtension(const char *path, const char *wanted) {
  const char *extension = strrchr(path, '.');
  return extension && strcmp(extension, wanted) == 0;
}

bool TensorFile::open(const char *path, Message &error) {
  isNpy = hasExtension(path, ".npy");
  isGguf = hasExtension(path, ".gguf");
  if (!file.open(path, error))
    return false;
  return isNpy ||
         (isGguf ? gguf.parse(file.contents(), error) : index.parse(file.contents(), error));
}

bool TensorFile::find(const char *name, const TensorView &wanted, StoredTensor &tensor,
                      Message &error) const {
  if (!(isNpy    ? parseNpy(file.contents(), wanted.element, tensor, error)
        : isGguf ? gguf.find(name, tensor, error)
                 : index.find(name, tensor, error)))
    return false;
  tensor.convertTo(wanted.element, /*isSignless=*/false);
  return checkType(tensor.view(), wanted, isNpy ? nullptr : name, error);
}

bool TensorFile::check(const Expectations &expected, const char *const *names, size_t count,
                       Message &error) const {
  if (!expected.checkKeys(gguf, error))
    return false;
  for (size_t i = 0; i < (isGguf ? gguf.size() : index.size()); ++i) {
    const char *name = isGguf ? gguf.name(i) : index.name(i);
    bool isTaken = false;
    for (size_t j = 0; j < count && !isTaken; ++j)
      isTaken = strcmp(names[j], name) == 0;
    if (!isTaken && !expected.checkUnread(name, isGguf, names, count, error))
      return false;
  }
  return true;
}

bool readTensor(const InputFile &file, const StoredTensor &tensor, char *destination,
                Message &error) {
  if (tensor.hasNativeLayout())
    return file.read(tensor.bytesInFile(), destination, error);
  tensor.copyTo(destination);
  file.evict(tensor.bytesInFile());
  return true;
}

bool saveTensors(const char *path, const char *const *names, const TensorView *tensors,
                 size_t count, Message &error) {
  bool isNpy = hasExtension(path, ".npy");
  if (isNpy && count != 1)
    return error.add("an npy file holds one tensor, not %zu", count);
  OutputFile file;
  return file.locate(path, OutputFile::Privacy::Usual, error) && file.open(error) &&
         (isNpy ? writeNpy(file.stream(), tensors[0], error)
                : writeSafetensors(file.stream(), names, tensors, count, error)) &&
         file.flush(/*durable=*/true, error) && file.close(error) &&
         file.install(/*undoable=*/false, error);
}

} // namespace kina::rt
