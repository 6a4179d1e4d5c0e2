#include "jpeg.h"

#include <algorithm>
#include <csetjmp>
#include <new>
#include <string>
#include <utility>

#include "exif.h"
#include "libjpeg.h"
#include "scan.h"

namespace raydali {
namespace {

// A libjpeg decompressor whose errors, and whose warnings of lost data, become exceptions.
class Decoder {
 public:
  jpeg_decompress_struct info{};

  explicit Decoder(Bytes file) : file_(file) {
    info.err = jpeg_std_error(&errors_);
    info.client_data = this;
    errors_.error_exit = [](j_common_ptr info) { std::longjmp(self(info).escape_, 1); };
    errors_.emit_message = [](j_common_ptr info, int level) {
      if (level < 0 && self(info).data_is_lost()) info->err->error_exit(info);
    };
  }
  Decoder(const Decoder&) = delete;
  ~Decoder() { jpeg_destroy_decompress(&info); }

  // Runs calls to libjpeg. An error jumps out of `calls`, which must hold nothing to destroy.
  template <typename Calls>
  void guarded(Calls calls) {
    if (setjmp(escape_)) fail();
    calls();
  }

  Orientation read_header(const DecodeOptions& options) {
    guarded([&] {
      jpeg_create_decompress(&info);
      jpeg_mem_src(&info, file_.data, file_.size);
      if (options.adjust_orientation) jpeg_save_markers(&info, JPEG_APP0 + 1, 0xFFFF);
      jpeg_read_header(&info, TRUE);
      single_scan_ = !jpeg_has_multiple_scans(&info);
    });
    for (auto* marker = info.marker_list; marker; marker = marker->next) {
      const Orientation orientation = read_orientation({marker->data, marker->data_length});
      if (!orientation.upright()) return orientation;
    }
    return {};
  }

 private:
  static Decoder& self(j_common_ptr info) { return *static_cast<Decoder*>(info->client_data); }

  bool data_is_lost() {
    switch (errors_.msg_code) {
      case JWRN_JPEG_EOF:
        // A single scan may lack only its end marker. If it lacks more, another warning follows.
        ended_early_ = true;
        return !single_scan_;
      case JWRN_HIT_MARKER:
      case JWRN_HUFF_BAD_CODE:
      case JWRN_MUST_RESYNC:
        return true;
      default:
        return false;
    }
  }

  [[noreturn]] void fail() {
    if (errors_.msg_code == JERR_OUT_OF_MEMORY) throw std::bad_alloc();
    if (ended_early_ && single_scan_) {
      const unsigned percent = 100 * info.input_iMCU_row / info.total_iMCU_rows;
      throw CorruptImage("the JPEG ends after " + std::to_string(percent) + "% of its rows");
    }
    if (ended_early_)
      throw CorruptImage("the JPEG is cut short at " + std::to_string(file_.size) + " bytes");
    char message[JMSG_LENGTH_MAX];
    errors_.format_message(reinterpret_cast<j_common_ptr>(&info), message);
    throw CorruptImage(std::string("the JPEG is damaged (") + message + ")");
  }

  Bytes file_;
  jpeg_error_mgr errors_{};
  std::jmp_buf escape_;
  bool single_scan_ = false, ended_early_ = false;
};

Span mirrored(Span span, int extent) { return {extent - span.end, extent - span.begin}; }

Shape upright_shape(const jpeg_decompress_struct& info, Orientation orientation) {
  Shape shape{int(info.image_height), int(info.image_width), info.num_components, orientation};
  if (orientation.transpose) std::swap(shape.height, shape.width);
  return shape;
}

// Decodes `rows` and `columns` of the image as it is stored.
Pixels read_region(Decoder& decoder, Span rows, Span columns) {
  thread_local Scratch scratch;
  jpeg_decompress_struct& info = decoder.info;

  // Upsampled chroma depends on its neighbours, so the region's own edges would come out wrong.
  const int margin = info.max_h_samp_factor > 1 ? DCTSIZE : 0;
  JDIMENSION left = std::max(columns.begin - margin, 0);
  JDIMENSION width = std::min<int>(columns.end + margin, info.image_width) - left;
  decoder.guarded([&] {
    jpeg_start_decompress(&info);
    jpeg_crop_scanline(&info, &left, &width);
  });

  // A scan that is not regular may be cut short or damaged. It is read to its end, so that its
  // verdict is the same for any crop.
  const bool read_to_end = !take_over_scan(info, {int(left), int(left + width)});

  const int channels = info.output_components;
  // libjpeg-turbo writes aligned rows with non-temporal stores, which would take them out of the
  // cache just before they are read. So every row starts at an odd address.
  const size_t stride = (size_t{width} * channels + 1) & ~size_t{1};
  uint8_t* const top = scratch.get(stride * (rows.size() + 1) + 1) + 1;
  decoder.guarded([&] {
    jpeg_skip_scanlines(&info, rows.begin);
    while (int(info.output_scanline) < rows.end) {
      JSAMPROW lines[2 * DCTSIZE];
      const int done = info.output_scanline - rows.begin;
      const int count = std::min(rows.size() - done, 2 * DCTSIZE);
      for (int i = 0; i < count; i++) lines[i] = top + (done + i) * stride;
      jpeg_read_scanlines(&info, lines, count);
    }
    // Into a spare row. Skipping again would be quicker, but with some samplings it never returns.
    JSAMPROW spare = top + rows.size() * stride;
    if (read_to_end && !jpeg_has_multiple_scans(&info))  // several scans have been read already
      while (info.output_scanline < info.output_height) jpeg_read_scanlines(&info, &spare, 1);
  });
  return {top + (columns.begin - left) * channels, ptrdiff_t(stride), channels};
}

}  // namespace

Shape probe_jpeg(Bytes file, const DecodeOptions& options) {
  if (file.size < 2 || file.data[0] != 0xFF || file.data[1] != 0xD8) return {};
  Decoder decoder(file);
  const Shape shape = upright_shape(decoder.info, decoder.read_header(options));
  return shape.channels == 1 || shape.channels == 3 ? shape : Shape{};
}

Pixels decode_jpeg(Bytes file, const DecodeOptions& options, int channels, Span rows,
                   Span columns) {
  thread_local Scratch scratch;
  Decoder decoder(file);
  const Orientation orientation = decoder.read_header(options);
  const Shape shape = upright_shape(decoder.info, orientation);
  if (rows.end > shape.height || columns.end > shape.width)
    throw std::out_of_range("the region lies outside the JPEG");
  decoder.info.out_color_space = channels == 1 ? JCS_GRAYSCALE
                                 : options.bgr ? JCS_EXT_BGR
                                               : JCS_RGB;
  decoder.info.dct_method = options.fast_idct ? JDCT_IFAST : JDCT_ISLOW;

  Span stored_rows = orientation.flip_rows ? mirrored(rows, shape.height) : rows;
  Span stored_columns = orientation.flip_columns ? mirrored(columns, shape.width) : columns;
  if (orientation.transpose) std::swap(stored_rows, stored_columns);

  const Pixels stored = read_region(decoder, stored_rows, stored_columns);
  if (orientation.upright()) return stored;
  uint8_t* const out = scratch.get(size_t(rows.size()) * columns.size() * channels);
  return turn_upright(stored, orientation, rows.size(), columns.size(), out);
}

}  // namespace raydali
