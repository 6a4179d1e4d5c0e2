// libjpeg-turbo's region decode and nothing else, as a yardstick. See bare_decode.py.
#include <cstdio>
#include <vector>

#include <jpeglib.h>

extern "C" void decode(const unsigned char* file, size_t size, int top, JDIMENSION left, int height,
                       JDIMENSION width) {
  thread_local std::vector<unsigned char> pixels;
  jpeg_decompress_struct info;
  jpeg_error_mgr errors;
  info.err = jpeg_std_error(&errors);
  jpeg_create_decompress(&info);
  jpeg_mem_src(&info, file, size);
  jpeg_read_header(&info, TRUE);
  if (info.num_components < 4) info.out_color_space = JCS_RGB;
  jpeg_start_decompress(&info);
  jpeg_crop_scanline(&info, &left, &width);
  const size_t stride = size_t{width} * info.output_components;
  if (pixels.size() < stride * height) pixels.resize(stride * height);
  jpeg_skip_scanlines(&info, top);
  while (int(info.output_scanline) < top + height) {
    JSAMPROW row = &pixels[(info.output_scanline - top) * stride];
    jpeg_read_scanlines(&info, &row, 1);
  }
  jpeg_destroy_decompress(&info);
}
