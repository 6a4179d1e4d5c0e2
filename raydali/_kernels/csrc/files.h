// Reading whole local files. A failure is returned as a negative errno.
#pragma once

#include <cstddef>
#include <cstdint>

namespace raydali {

int64_t file_size(const char* path);

// Returns `size`. It is a failure if the file no longer has that size.
int64_t read_file(const char* path, uint8_t* data, size_t size);

}  // namespace raydali
