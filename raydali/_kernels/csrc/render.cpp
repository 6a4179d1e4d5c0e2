#include "render.h"

#include <vector>

namespace raydali {
namespace {

// The part of the job's source that the taps use. Of a JPEG, nothing else is decoded.
Pixels region_of(const Job& job, const DecodeOptions& options, Span rows, Span columns) {
  if (const auto* file = std::get_if<Bytes>(&job.source))
    return decode_jpeg(*file, options, job.target.channels, rows, columns);
  Pixels pixels = std::get<Pixels>(job.source);
  pixels.data += rows.begin * pixels.row_stride + columns.begin * pixels.channels;
  return pixels;
}

}  // namespace

void render(const Job& job, const DecodeOptions& options, const RowKernels& kernels) {
  thread_local struct {
    Taps rows, columns;
    std::vector<int16_t> mixed;
    std::vector<uint8_t> row;
  } scratch;
  auto& [rows, columns, mixed, row] = scratch;
  rows.compute(job.rows, Direction::kDown);
  columns.compute(job.columns, Direction::kAcross);
  const Pixels source = region_of(job, options, rows.source, columns.source);
  const int channels = source.channels;
  const Span whole_row{0, columns.length};

  if (rows.picks && columns.copies) {
    for (int y = 0; y < rows.length; y++)
      kernels.store(source.data + rows.first[y] * source.row_stride, whole_row, job.target, y);
    return;
  }
  mixed.resize(size_t(columns.source.size() + 2 * (columns.pairs + 4)) * channels);
  row.resize(size_t(columns.length + 20) * channels);
  for (int y = 0; y < rows.length; y++) {
    kernels.mix_rows(source, rows, y, columns.source.size() * channels, mixed.data());
    kernels.mix_columns(mixed.data(), columns, channels, row.data());
    kernels.store(row.data(), whole_row, job.target, y);
  }
}

}  // namespace raydali
