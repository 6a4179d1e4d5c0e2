// The bindings of the kernels that work on decoded images.
#include "bindings.h"

namespace raydali {

void bind_pixels(nb::module_&) {}

}  // namespace raydali
