// Device memory for the Fortran and Python programs of open_mpi_test.py.
#include "contrib/examples/gpu.h"

namespace
{

gpu& device()
{
    static auto& only = *new gpu(0);
    return only;
}

} // namespace

extern "C" int* device_ints(int count, int value)
{
    return device().upload(std::vector(count, value));
}

extern "C" int device_int_at(const int* ints, int index)
{
    return device().download(ints + index, 1).front();
}
