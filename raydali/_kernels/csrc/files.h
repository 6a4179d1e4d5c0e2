// Reading a whole local file.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace raydali {

struct File {
  std::unique_ptr<uint8_t[]> data;
  size_t size = 0;
  int error = 0;  // errno
};

File read_file(const std::string& path);

}  // namespace raydali
