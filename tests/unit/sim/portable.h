// Code that both nvcc and the host's compiler build, so that each checks the other.

#ifndef KILN_TESTS_UNIT_SIM_PORTABLE_H_
#define KILN_TESTS_UNIT_SIM_PORTABLE_H_

#include <cstdint>

#ifdef __CUDACC__
#define KILN_PORTABLE __host__ __device__
#else
#define KILN_PORTABLE
#endif

// X(name, call in f32, call in f64, CUDA's bound on the error in ulps)
#define KILN_MATH_FUNCTIONS(X)                     \
  X(exp, expf(x), exp(x), 2)                       \
  X(expm1, expm1f(x), expm1(x), 1)                 \
  X(log, logf(x), log(x), 1)                       \
  X(log1p, log1pf(x), log1p(x), 1)                 \
  X(sqrt, sqrtf(x), sqrt(x), 0)                    \
  X(cbrt, cbrtf(x), cbrt(x), 1)                    \
  X(sin, sinf(x), sin(x), 2)                       \
  X(cos, cosf(x), cos(x), 2)                       \
  X(tan, tanf(x), tan(x), 4)                       \
  X(asin, asinf(x), asin(x), 2)                    \
  X(acos, acosf(x), acos(x), 2)                    \
  X(atan2, atan2f(x, y), atan2(x, y), 3)           \
  X(sinh, sinhf(x), sinh(x), 3)                    \
  X(cosh, coshf(x), cosh(x), 2)                    \
  X(tanh, tanhf(x), tanh(x), 2)                    \
  X(erf, erff(x), erf(x), 2)                       \
  X(erfc, erfcf(x), erfc(x), 5)                    \
  X(lgamma, lgammaf(fabsf(x)), lgamma(fabs(x)), 6) \
  X(pow, powf(x, y), pow(x, y), 4)                 \
  X(fmod, fmodf(x, y), fmod(x, y), 0)              \
  X(round, roundf(x), round(x), 0)

namespace kiln::sim_test {

inline constexpr int kIntegerResults = 20;

KILN_PORTABLE inline void IntegerOps(uint64_t a, uint64_t b, uint64_t* out) {
  const auto x = static_cast<int32_t>(a);
  const auto y = static_cast<int32_t>(b);
  const auto u = static_cast<uint32_t>(a);
  const auto v = static_cast<uint32_t>(b);
  const __uint128_t wide = (static_cast<__uint128_t>(a) << 64 | b) * (b | 1) - a;
  out[0] = a * b + (a ^ ~b);
  out[1] = int64_t{x} * y;
  out[2] = uint64_t{u} * v >> 32;
  out[3] = y == 0 || y == -1 ? 0 : x / y;
  out[4] = y == 0 || y == -1 ? 0 : x % y;
  out[5] = b == 0 ? 0 : a / b + a % b;
  out[6] = x / 7 + static_cast<int64_t>(a) % 1000;
  out[7] = x >> (v & 31);
  out[8] = static_cast<int64_t>(a) >> (v & 63);
  out[9] = (a << (v & 63)) ^ (u >> (v & 31));
  out[10] = u << 7 | u >> 25;
  out[11] = x < y ? x : y;
  out[12] = a > b ? a : b;
  out[13] = static_cast<int8_t>(a) * static_cast<int16_t>(b);
  out[14] = static_cast<uint16_t>(static_cast<uint16_t>(a) / (static_cast<uint8_t>(b) | 1));
  out[15] = (u & 0xff) << 24 | (u & 0xff00) << 8 | (u >> 8 & 0xff00) | u >> 24;
  out[16] = static_cast<int32_t>(u << 5) >> 20;
  out[17] = static_cast<uint64_t>(wide);
  out[18] = static_cast<uint64_t>(wide >> 64);
  out[19] = (u < v) != (x < y) ? -a : b;
}

// Threads leave its loops at different times and by different ways.
KILN_PORTABLE inline uint32_t Wander(uint32_t seed) {
  uint32_t history[8] = {};
  uint32_t steps = 0;
  for (uint32_t n = seed + 1; n != 1; ++steps) {
    history[n % 8] += steps;
    if (n % 2 == 0) {
      n /= 2;
      continue;
    }
    for (uint32_t i = 0; i < n % 5; ++i) {
      if (history[i] > 900) return history[n % 8] + i;
    }
    n = 3 * n + 1;
  }
  return steps * 1000 + history[seed % 8];
}

}  // namespace kiln::sim_test

#endif  // KILN_TESTS_UNIT_SIM_PORTABLE_H_
