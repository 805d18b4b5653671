// MPI's predefined reductions, on the types that every device has.
#include "reduce.cl"

INTEGER(int8, uchar, uint)
INTEGER(int16, ushort, uint)
INTEGER(int32, uint, uint)
INTEGER(int64, ulong, ulong)
REAL(float, float)
COMPLEX(complex_float, float)
LOCATED(short_int, short, int)
LOCATED(int_int, int, int)
LOCATED(long_int, long, int)
LOCATED(float_int, float, int)
LOCATED(float_float, float, float)
