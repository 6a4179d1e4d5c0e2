#include "files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <new>

namespace raydali {
namespace {

int read_all(int descriptor, File& file) {
  struct stat status;
  if (fstat(descriptor, &status) != 0) return errno;
  if (!S_ISREG(status.st_mode)) return S_ISDIR(status.st_mode) ? EISDIR : EINVAL;
  const size_t size = status.st_size;
  file.data.reset(new (std::nothrow) uint8_t[size]);
  if (!file.data) return ENOMEM;
  while (file.size < size) {
    const ssize_t got = read(descriptor, file.data.get() + file.size, size - file.size);
    if (got > 0)
      file.size += got;
    else if (got == 0)
      return EIO;  // it shrank while being read
    else if (errno != EINTR)
      return errno;
  }
  return 0;
}

}  // namespace

File read_file(const std::string& path) {
  File file;
  // Without O_NONBLOCK, opening a named pipe would wait forever. It has no effect on a plain file.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) {
    file.error = errno;
    return file;
  }
  file.error = read_all(descriptor, file);
  close(descriptor);
  return file;
}

}  // namespace raydali
