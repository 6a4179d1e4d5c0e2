// The GPU's kernels, which read values of type SOURCE and write values of type TARGET.
//
// Each takes a table with a job for each sample, laid out as in jobs.py. A thread makes whole
// pixels and shares nothing with the others, so the tests can run this file on the CPU, a thread at
// a time.

using i64 = long long;

struct Half {
  unsigned short bits;
};

#ifdef __CUDACC_RTC__  // on the CPU, the tests bring their own
__device__ float from_half(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ unsigned short to_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
#endif

template <typename A, typename B>
constexpr bool kSame = false;
template <typename A>
constexpr bool kSame<A, A> = true;
template <typename T>
constexpr bool kFloating = kSame<T, float> || kSame<T, double>;

using Source = SOURCE;
using Target = TARGET;

// What NumPy makes of Source and float32.
template <bool wide>
struct Precision {
  using type = float;
};
template <>
struct Precision<true> {
  using type = double;
};
using Real = Precision<(sizeof(Source) >= 4 && !kSame<Source, float>)>::type;

// As saturate.py: halves round away from zero, integers are clamped, and NaN is 0.
template <typename To, typename From>
__device__ To saturate(From value) {
  if constexpr (kSame<To, From>) {
    return value;
  } else if constexpr (kSame<From, Half>) {
    return saturate<To>(from_half(value.bits));
  } else if constexpr (kSame<To, Half>) {
    return Half{to_half(float(value))};
  } else if constexpr (kFloating<To> || kSame<To, bool>) {
    return To(value);
  } else {
    constexpr bool kSigned = To(-1) < To(1);
    constexpr To kMost = To(~0ULL >> (64 - 8 * sizeof(To) + kSigned)), kLeast = To(~kMost);
    if constexpr (kFloating<From>) {
      if (value != value) return 0;
      if (value <= From(kLeast)) return kLeast;
      if (value >= From(kMost)) return kMost;
      if constexpr (kSame<From, float>) {
        return To(roundf(value));
      } else {
        return To(round(value));
      }
    } else if (value > From(0)) {
      return (unsigned long long)value > (unsigned long long)kMost ? kMost : To(value);
    } else {
      return i64(value) < i64(kLeast) ? kLeast : To(value);
    }
  }
}

__device__ i64 clamp(i64 value, i64 least, i64 most) {
  return value < least ? least : value > most ? most : value;
}

template <typename T>
struct Image {
  char* data;
  i64 height, width, channels;
  i64 row_stride, pixel_stride, channel_stride;

  __device__ T& at(i64 y, i64 x, i64 c) const {
    return *reinterpret_cast<T*>(data + y * row_stride + x * pixel_stride + c * channel_stride);
  }
};

// Calls `make(y, x)` for this thread's share of the pixels of `target`.
template <typename Make>
__device__ void for_each_pixel(const Image<Target>& target, Make make) {
  const i64 count = target.height * target.width, step = i64(gridDim.y) * blockDim.x;
  for (i64 i = i64(blockIdx.y) * blockDim.x + threadIdx.x; i < count; i += step)
    make(i / target.width, i % target.width);
}

// Rendering a view. The filters and their placing are those of csrc/taps.cpp.

enum Filter : i64 { kNearest = 0, kLinear = 1, kCubic = 2, kLanczos3 = 3, kGaussian = 5 };

struct Axis {
  i64 low, extent;
  double origin, scale, widening;
  Filter filter;
  i64 start, step, length;
};

__device__ float radius_of(Filter filter) {
  return filter == kLanczos3 ? 3.f : filter == kCubic ? 2.f : 1.f;
}

// The filter's height at a distance `x` from its centre, within its radius.
__device__ float height_of(Filter filter, float x) {
  const float angle = 3.14159265358979323846f * x;
  if (filter == kCubic)
    return x < 1 ? (1.5f * x - 2.5f) * x * x + 1 : ((2.5f - 0.5f * x) * x - 4) * x + 2;
  if (filter == kLanczos3)
    return x < 1e-6f ? 1.f : 3 * sinf(angle) * sinf(angle / 3) / (angle * angle);
  return filter == kGaussian ? expf(-4 * x * x) : 1 - x;
}

// The `count` source pixels from `first` on that one output pixel mixes along one axis.
struct Taps {
  i64 first;
  int count = 1;
  Filter filter;
  float head = 1, tail = 0;  // the outermost heights, to which those past the window are added
  float offset = 0, narrowing = 0, share = 1;

  __device__ Taps(const Axis& axis, const int* picks, i64 i) : filter(axis.filter) {
    const i64 pixel = axis.start + axis.step * i;
    if (filter == kNearest) {
      first = picks ? picks[i] : axis.low + pixel;
      return;
    }
    const double centre = axis.origin + (pixel + 0.5) * axis.scale;
    const double radius = radius_of(filter) * axis.widening, exact_narrowing = 1 / axis.widening;
    const i64 leftmost = -i64(floor(radius + 0.5 - centre));
    const i64 rightmost = leftmost + i64(ceil(2 * radius)) - 1;
    const i64 begin = clamp(leftmost, 0, axis.extent - 1),
              last = clamp(rightmost, 0, axis.extent - 1);
    first = axis.low + begin;
    count = int(last - begin + 1);
    if (count == 1) return;

    // The Gaussian ends in a step, so only double precision agrees with the CPU on what lies
    // inside.
    const auto total = [&](i64 from, i64 to) {
      double sum = 0;
      for (i64 x = from; x <= to; x++) {
        const double distance = fabs(x + 0.5 - centre) * exact_narrowing;
        if (distance <= radius_of(axis.filter)) sum += height_of(axis.filter, float(distance));
      }
      return float(sum);
    };
    head = total(leftmost, begin);
    tail = total(last, rightmost);
    offset = float(begin + 0.5 - centre);
    narrowing = float(exact_narrowing);
    float sum = 0;
    for (int k = 0; k < count; k++) sum += weight(k);
    share = 1 / sum;
  }

  __device__ float weight(int k) const {
    if (k == 0) return head * share;
    if (k == count - 1) return tail * share;
    return height_of(filter, fabsf(offset + k) * narrowing) * share;
  }
};

struct RenderJob {
  Image<Source> source;
  Image<Target> target;
  Axis rows, columns;
  const int *row_picks, *column_picks;  // the nearest pixels, if the axis is resized to them
  const float* tone;                    // a mean and a scale for each channel, or null
  double padding;
};

// Both axes are filtered at once. That reads a source pixel about 4 times, mostly from the cache,
// and needs neither a second launch nor memory between the two.
extern "C" __global__ void render(const RenderJob* __restrict__ jobs) {
  constexpr int kGroup = 4;  // the channels that share one pass over the taps
  const RenderJob& job = jobs[blockIdx.x];
  const Image<Source> source = job.source;
  const Image<Target> target = job.target;
  const float* const tone = job.tone;
  for_each_pixel(target, [&](i64 y, i64 x) {
    const Taps rows(job.rows, job.row_picks, y), columns(job.columns, job.column_picks, x);
    const auto store = [&](i64 c, Source value) {
      target.at(y, x, c) =
          tone ? saturate<Target>((saturate<float>(value) - tone[2 * c]) * tone[2 * c + 1])
               : saturate<Target>(value);
    };
    for (i64 c = source.channels; c < target.channels; c++)
      target.at(y, x, c) = saturate<Target>(job.padding);
    if (rows.count == 1 && columns.count == 1) {  // exact, whatever the type
      for (i64 c = 0; c < source.channels; c++) store(c, source.at(rows.first, columns.first, c));
      return;
    }
    for (i64 group = 0; group < source.channels; group += kGroup) {
      const i64 size = source.channels - group;
      Real sums[kGroup] = {};
      for (int j = 0; j < rows.count; j++) {
        Real row[kGroup] = {};
        for (int k = 0; k < columns.count; k++) {
          const Real weight = columns.weight(k);
#pragma unroll
          for (int c = 0; c < kGroup; c++)
            if (c < size)
              row[c] +=
                  weight * saturate<Real>(source.at(rows.first + j, columns.first + k, group + c));
        }
        const Real weight = rows.weight(j);
#pragma unroll
        for (int c = 0; c < kGroup; c++) sums[c] += weight * row[c];
      }
#pragma unroll
      for (int c = 0; c < kGroup; c++)
        if (c < size) store(group + c, saturate<Source>(sums[c]));
    }
  });
}

// The rest follow cpu/pixels.py, operation for operation.

struct WarpJob {
  Image<Source> source;
  Image<Target> target;
  float matrix[2][3];
  int linear, filled;
  double fill;
};

extern "C" __global__ void warp(const WarpJob* __restrict__ jobs) {
  const WarpJob job = jobs[blockIdx.x];
  const Image<Source>& source = job.source;
  const Source fill = saturate<Source>(job.fill);
  // The source in a frame, one pixel wide, of fill or of its edges.
  const auto framed = [&](i64 y, i64 x, i64 c) -> Source {
    const i64 row = clamp(y - 1, 0, source.height - 1), column = clamp(x - 1, 0, source.width - 1);
    if (job.filled && (row != y - 1 || column != x - 1)) return fill;
    return source.at(row, column, c);
  };
  for_each_pixel(job.target, [&](i64 y, i64 x) {
    const auto place = [&](const float* m, i64 side) {
      const float centre = m[0] * (x + 0.5f) + (m[1] * (y + 0.5f) + m[2]);
      return fminf(fmaxf(centre + (job.linear ? 0.5f : 1.f), 0.f), float(side + 1));
    };
    const float across = place(job.matrix[0], source.width),
                down = place(job.matrix[1], source.height);
    const i64 left = i64(across), top = i64(down);
    for (i64 c = 0; c < source.channels; c++) {
      if (!job.linear) {
        job.target.at(y, x, c) = saturate<Target>(framed(top, left, c));
        continue;
      }
      const auto along = [&](i64 row) {
        const Real first = saturate<Real>(framed(row, left, c));
        return first + (saturate<Real>(framed(row, left + 1, c)) - first) * (across - left);
      };
      const Real upper = along(top);
      job.target.at(y, x, c) = saturate<Target>(upper + (along(top + 1) - upper) * (down - top));
    }
  });
}

struct MixJob {
  Image<Source> source;
  Image<Target> target;
  const float* matrix;
};

extern "C" __global__ void mix(const MixJob* __restrict__ jobs) {
  const MixJob job = jobs[blockIdx.x];
  const i64 channels = job.source.channels;
  for_each_pixel(job.target, [&](i64 y, i64 x) {
    for (i64 made = 0; made < job.target.channels; made++) {
      const float* const row = job.matrix + made * (channels + 1);
      Real sum = saturate<Real>(job.source.at(y, x, 0)) * row[0];
      for (i64 c = 1; c < channels; c++) sum += saturate<Real>(job.source.at(y, x, c)) * row[c];
      job.target.at(y, x, made) = saturate<Target>(sum + row[channels]);
    }
  });
}

struct LookUpJob {
  Image<unsigned char> source;
  Image<Target> target;
  const Target* tables;
};

extern "C" __global__ void look_up(const LookUpJob* __restrict__ jobs) {
  const LookUpJob job = jobs[blockIdx.x];
  for_each_pixel(job.target, [&](i64 y, i64 x) {
    for (i64 c = 0; c < job.source.channels; c++)
      job.target.at(y, x, c) = job.tables[256 * c + job.source.at(y, x, c)];
  });
}
