// The CPU kernels' elementary functions, for ctypes.
#include "../../kernels/cpu/c/elementary.h"

double call_exp(double x) { return own_exp(x); }
double call_log(double x) { return own_log(x); }
double call_softplus(double x) { return softplus(x); }

double call_cos(double x) {
  float cosine, sine;
  cos_and_sin(x, &cosine, &sine);
  return cosine;
}

double call_sin(double x) {
  float cosine, sine;
  cos_and_sin(x, &cosine, &sine);
  return sine;
}
