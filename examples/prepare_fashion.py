"""Writes Fashion-MNIST to fashion.safetensors in the current folder, for classifier.kina.

The data set is Zalando Research's, under the MIT licence. `apt install dataset-fashion-mnist`
installs it; an argument names another folder with its gzipped IDX files.
"""

import gzip
import json
import struct
import sys
from pathlib import Path

# Each tensor's file, the length of that file's header, and the shape of one example.
FILES = {
    "train.images": ("train-images-idx3", 16, [784]),
    "train.labels": ("train-labels-idx1", 8, []),
    "test.images": ("t10k-images-idx3", 16, [784]),
    "test.labels": ("t10k-labels-idx1", 8, []),
}


def main() -> None:
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "/usr/share/datasets/fashion-mnist")
    if not folder.is_dir():
        sys.exit(f"{folder} is missing; install Debian's dataset-fashion-mnist")
    header, body = {}, b""
    for name, (stem, skipped, shape) in FILES.items():
        data = gzip.decompress((folder / f"{stem}-ubyte.gz").read_bytes())
        (count,) = struct.unpack_from(">I", data, 4)
        start, body = len(body), body + data[skipped:]
        header[name] = {"dtype": "U8", "shape": [count, *shape], "data_offsets": [start, len(body)]}
    text = json.dumps(header).encode()
    Path("fashion.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + body)


if __name__ == "__main__":
    main()
