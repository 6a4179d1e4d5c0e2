// The Python bindings. Each call handles a batch with the GIL released. See _native.pyi.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <cstring>

#include "bindings.h"
#include "files.h"
#include "libjpeg.h"
#include "render.h"
#include "workers.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace raydali {
namespace {

using ByteArray = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using RoomArray = nb::ndarray<uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using SourceArray = nb::ndarray<const uint8_t, nb::device::cpu>;
using TargetArray = nb::ndarray<nb::ndim<3>, nb::device::cpu>;
using FactorArray = nb::ndarray<const float, nb::shape<-1, kMaxChannels>, nb::c_contig>;
using Table = nb::ndarray<nb::numpy, int64_t, nb::ndim<2>>;

Table new_table(size_t rows, size_t columns) {
  auto* const values = new int64_t[rows * columns];
  const nb::capsule owner(values, [](void* own) noexcept { delete[] static_cast<int64_t*>(own); });
  return {values, {rows, columns}, owner};
}

struct BadImage {
  size_t sample;
  std::string cause;
};

template <typename Work>
void blame(size_t sample, Work work) {
  try {
    work();
  } catch (const CorruptImage& error) {
    throw BadImage{sample, error.what()};
  }
}

Axis axis_at(const ByteArray& axes, size_t i) {
  require((i + 1) * sizeof(Axis) <= axes.size(), "an axis is missing");
  Axis axis;
  std::memcpy(&axis, axes.data() + i * sizeof axis, sizeof axis);
  return axis;
}

Target target_of(const TargetArray& array, const float* mean, const float* scale) {
  const nb::dlpack::dtype half{uint8_t(nb::dlpack::dtype_code::Float), 16, 1};
  const Type type = array.dtype() == nb::dtype<float>() ? Type::kFloat32
                    : array.dtype() == half             ? Type::kFloat16
                                                        : Type::kUint8;
  require(type != Type::kUint8 || array.dtype() == nb::dtype<uint8_t>(), "unknown target type");
  const auto channels = int(array.shape(2));
  require(channels >= 1 && channels <= kMaxChannels, "a target has 1 to 4 channels");
  return {array.data(),    type, channels, array.stride(0), array.stride(1),
          array.stride(2), mean, scale};
}

// Everything that `render` trusts is checked here, so no mistake in Python can reach bad memory.
Job job_of(const SourceArray& source, Axis rows, Axis columns, Target target) {
  if (source.ndim() == 1) {
    require(source.stride(0) == 1, "a JPEG must be contiguous");
    require(target.channels == 1 || target.channels == 3, "a JPEG has 1 or 3 channels");
    return {Bytes{source.data(), source.size()}, rows, columns, target};
  }
  const int channels = target.channels;
  require(source.ndim() == 3 && int(source.shape(2)) == channels, "the channels differ");
  require((channels == 1 || source.stride(2) == 1) &&
              (source.shape(1) == 1 || source.stride(1) == channels),
          "a row must be contiguous");
  require(rows.low + rows.extent <= int64_t(source.shape(0)) &&
              columns.low + columns.extent <= int64_t(source.shape(1)),
          "the window lies outside the image");
  return {Pixels{source.data(), source.stride(0), channels}, rows, columns, target};
}

void render_batch(Workers& workers, const std::vector<SourceArray>& sources, const ByteArray& axes,
                  const std::vector<TargetArray>& targets, const FactorArray& mean,
                  const FactorArray& scale, const DecodeOptions& options, bool portable) {
  const size_t count = sources.size();
  require(targets.size() == count && mean.shape(0) == count && scale.shape(0) == count,
          "the batches differ in length");
  std::vector<Job> jobs;
  for (size_t i = 0; i < count; i++) {
    const Axis rows = axis_at(axes, 2 * i), columns = axis_at(axes, 2 * i + 1);
    require(int64_t(targets[i].shape(0)) == rows.length &&
                int64_t(targets[i].shape(1)) == columns.length,
            "the target has another size");
    const Target target = target_of(targets[i], &mean(i, 0), &scale(i, 0));
    jobs.push_back(job_of(sources[i], rows, columns, target));
  }
  const RowKernels& kernels = portable ? kPortable : fastest_kernels();
  nb::gil_scoped_release released;
  workers.run(count, [&](size_t i) { blame(i, [&] { render(jobs[i], options, kernels); }); });
}

std::vector<std::array<int, 4>> probe_batch(const std::vector<ByteArray>& files,
                                            const DecodeOptions& options) {
  std::vector<std::array<int, 4>> shapes;
  nb::gil_scoped_release released;
  for (size_t i = 0; i < files.size(); i++) {
    blame(i, [&] {
      const Shape shape = probe_jpeg({files[i].data(), files[i].size()}, options);
      const auto [flip_rows, flip_columns, transpose] = shape.orientation;
      shapes.push_back({shape.height, shape.width, shape.channels,
                        flip_rows | flip_columns << 1 | transpose << 2});
    });
  }
  return shapes;
}

Table read_files(Workers& workers, const std::vector<nb::bytes>& names, const RoomArray& memory) {
  std::vector<const char*> paths;
  for (const auto& name : names) paths.push_back(name.c_str());
  Table places = new_table(paths.size(), 2);
  Room room{memory.data(), memory.size()};
  nb::gil_scoped_release released;
  workers.run(paths.size(), [&](size_t i) {
    const Place place = read_file(paths[i], room);
    places(i, 0) = place.start, places(i, 1) = place.size;
  });
  return places;
}

std::pair<std::vector<int32_t>, std::vector<float>> weights_of(const ByteArray& axes, size_t axis) {
  Weights weights;
  weights.compute(axis_at(axes, axis), axis == 0 ? Direction::kDown : Direction::kAcross);
  return {std::move(weights.first), std::move(weights.weights)};
}

}  // namespace
}  // namespace raydali

NB_MODULE(_native, module) {
  using namespace raydali;
  nb::set_leak_warnings(false);  // pipelines that are alive at exit are no leak
  module.attr("INSTRUCTION_SET") = fastest_kernels().name;
  module.attr("JPEG_LIBRARY") = "libjpeg-turbo " NB_TOSTRING(LIBJPEG_TURBO_VERSION);
  module.attr("MAX_CHANNELS") = kMaxChannels;

  PyObject* const bad_image = PyErr_NewException("raydali._native.BadImage", nullptr, nullptr);
  module.attr("BadImage") = nb::handle(bad_image);
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const BadImage& bad) {
          PyErr_SetObject(static_cast<PyObject*>(type),
                          nb::make_tuple(bad.sample, bad.cause).ptr());
        }
      },
      bad_image);

  nb::class_<Workers>(module, "Workers").def(nb::init<int>(), "threads"_a);
  nb::class_<DecodeOptions>(module, "DecodeOptions")
      .def(nb::init<bool, bool, bool>(), "adjust_orientation"_a = true, "bgr"_a = false,
           "fast_idct"_a = false)
      .def_ro("adjust_orientation", &DecodeOptions::adjust_orientation)
      .def_ro("bgr", &DecodeOptions::bgr);
  module.def("read_files", read_files, "workers"_a, "paths"_a, "room"_a.noconvert());
  module.def("probe", probe_batch, "files"_a, "options"_a);
  module.def("weights", weights_of, "axes"_a, "axis"_a);
  module.def("render", render_batch, "workers"_a, "sources"_a, "axes"_a, "targets"_a.noconvert(),
             "mean"_a, "scale"_a, "options"_a, "portable"_a = false);
  bind_boxes(module);
  bind_nvjpeg(module);
  bind_pixels(module);
  bind_verdicts(module);
}
