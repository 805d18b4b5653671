// The reductions on doubles. One of these would fail a whole module on a device without fp64.
#include "reduce.cl"

REAL(double, double)
COMPLEX(complex_double, double)
LOCATED(double_int, double, int)
LOCATED(double_double, double, double)
