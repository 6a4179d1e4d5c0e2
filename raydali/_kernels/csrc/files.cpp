#include "files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

namespace raydali {
namespace {

int64_t read_all(int descriptor, uint8_t* data, size_t size) {
  struct stat status;
  if (fstat(descriptor, &status) != 0) return -errno;
  if (size_t(status.st_size) != size) return -EAGAIN;
  for (size_t done = 0; done < size;) {
    const ssize_t got = read(descriptor, data + done, size - done);
    if (got == 0) return -EAGAIN;
    if (got < 0 && errno != EINTR) return -errno;
    if (got > 0) done += got;
  }
  return size;
}

}  // namespace

int64_t file_size(const char* path) {
  struct stat status;
  if (stat(path, &status) != 0) return -errno;
  if (S_ISREG(status.st_mode)) return status.st_size;
  return S_ISDIR(status.st_mode) ? -EISDIR : -EINVAL;  // opening a pipe would wait forever
}

int64_t read_file(const char* path, uint8_t* data, size_t size) {
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return -errno;
  const int64_t outcome = read_all(descriptor, data, size);
  close(descriptor);
  return outcome;
}

}  // namespace raydali
