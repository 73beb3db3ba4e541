// Small kernels with known answers. nvcc turns them into the PTX that the tests run.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "tests/unit/sim/portable.h"

#define KERNEL extern "C" __global__ void

__device__ int Index() { return blockIdx.x * blockDim.x + threadIdx.x; }

KERNEL integers(const uint64_t* a, const uint64_t* b, uint64_t* out) {
  kiln::sim_test::IntegerOps(a[Index()], b[Index()],
                             out + Index() * kiln::sim_test::kIntegerResults);
}

#define MATH_KERNEL(name, T, call)                \
  KERNEL name(const T* xs, const T* ys, T* out) { \
    const T x = xs[Index()];                      \
    [[maybe_unused]] const T y = ys[Index()];     \
    out[Index()] = call;                          \
  }
#define MATH_KERNELS(name, single, wide, ulps) \
  MATH_KERNEL(name##_f32, float, single) MATH_KERNEL(name##_f64, double, wide)
KILN_MATH_FUNCTIONS(MATH_KERNELS)

KERNEL narrow(const float* in, __half* halves, __nv_bfloat16* bfloats) {
  const int i = Index();
  halves[4 * i] = __float2half_rn(in[i]);
  halves[4 * i + 1] = __float2half_rz(in[i]);
  halves[4 * i + 2] = __float2half_rd(in[i]);
  halves[4 * i + 3] = __float2half_ru(in[i]);
  bfloats[4 * i] = __float2bfloat16_rn(in[i]);
  bfloats[4 * i + 1] = __float2bfloat16_rz(in[i]);
  bfloats[4 * i + 2] = __float2bfloat16_rd(in[i]);
  bfloats[4 * i + 3] = __float2bfloat16_ru(in[i]);
}

template <typename Pair>
__device__ void PairOps(const Pair* in, Pair* out) {
  const Pair a = in[2 * Index()];
  const Pair b = in[2 * Index() + 1];
  out += 4 * Index();
  out[0] = __hadd2(a, b);
  out[1] = __hmul2(a, __hneg2(b));
  out[2] = __hmax2(a, __habs2(b));
  out[3] = __hlt2(a, b);
}
KERNEL half_pairs(const __half2* in, __half2* out) { PairOps(in, out); }
KERNEL bfloat_pairs(const __nv_bfloat162* in, __nv_bfloat162* out) { PairOps(in, out); }

KERNEL wander(uint32_t* out) { out[Index()] = kiln::sim_test::Wander(Index()); }

KERNEL warp_ops(int* out) {
  const int lane = threadIdx.x;
  out[lane] = __shfl_up_sync(~0U, lane, 3, 8);
  out[32 + lane] = __shfl_down_sync(~0U, lane, 5, 16);
  out[64 + lane] = __shfl_xor_sync(~0U, lane, 9);
  out[96 + lane] = __shfl_sync(~0U, lane, 6, 4);
  out[128 + lane] = __ballot_sync(~0U, lane % 4 == 0);
  out[160 + lane] = 2 * __all_sync(~0U, lane < 31) + __any_sync(~0U, lane == 31);
  out[192 + lane] = lane < 8 ? __reduce_add_sync(0xff, lane) : __reduce_min_sync(~0xffU, -lane);
  out[224 + lane] = __syncthreads_count(lane < 5);
}

__device__ int BlockSum(int value) {
  extern __shared__ int partial[];
  partial[threadIdx.x] = value;
  for (int stride = blockDim.x / 2; stride > 0; stride /= 2) {
    __syncthreads();
    if (threadIdx.x < stride) partial[threadIdx.x] += partial[threadIdx.x + stride];
  }
  __syncthreads();
  return partial[0];
}

// The block that finishes last adds up the sums of all.
KERNEL grid_sum(const int* in, int* sums, unsigned* finished, int* out, bool fenced) {
  __shared__ bool last;
  const int sum = BlockSum(in[Index()]);
  if (threadIdx.x == 0) {
    sums[blockIdx.x] = sum;
    if (fenced) __threadfence();
    last = atomicInc(finished, gridDim.x - 1) == gridDim.x - 1;
    __threadfence();
  }
  __syncthreads();
  if (!last) return;
  const int total = BlockSum(threadIdx.x < gridDim.x ? sums[threadIdx.x] : 0);
  if (threadIdx.x == 0) *out = total;
}

template <int kPitch>
__device__ void Transpose(const float* in, float* out, bool barrier) {
  __shared__ float tile[32][kPitch];
  tile[threadIdx.y][threadIdx.x] = in[threadIdx.y * 32 + threadIdx.x];
  if (barrier) __syncthreads();
  out[threadIdx.y * 32 + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}
KERNEL transpose(const float* in, float* out, bool barrier) { Transpose<32>(in, out, barrier); }
KERNEL transpose_padded(const float* in, float* out) { Transpose<33>(in, out, true); }

KERNEL atomics(int* integers, float* sum) {
  __shared__ int count;
  if (threadIdx.x == 0) count = 0;
  __syncthreads();
  atomicAdd(&count, 1);
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(&integers[0], count);
  atomicMin(&integers[1], -Index());
  atomicOr(&integers[2], 1 << blockIdx.x);
  if (atomicCAS(&integers[3], 0, 7) == 0) atomicAdd(&integers[4], 1);
  atomicAdd(sum, 0.5F);
}

KERNEL locked_count(int* lock, volatile int* count) {
  while (atomicCAS(lock, 0, 1) != 0) {
  }
  __threadfence();
  *count = *count + 1;
  __threadfence();
  atomicExch(lock, 0);
}

struct Triple {
  char a;
  int b;
  double c;
};

__constant__ int kWeights[4] = {2, 3, 5, 7};

__device__ __noinline__ int Fetch(const int* anywhere) { return *anywhere; }

__device__ __noinline__ Triple Step(Triple in, const int* anywhere) {
  return {static_cast<char>(in.a - 1), in.b + Fetch(anywhere), in.c * 2};
}

KERNEL calls(const int* in, double* out) {
  __shared__ int shared[64];
  const int t = threadIdx.x;
  shared[t] = 100;
  int local = 1000;
  Triple value = {static_cast<char>(-t), t, 0.25};
  value = Step(value, t % 3 == 0 ? in : t % 3 == 1 ? &shared[t] : &local);
  if (t % 2 == 0) value = Step(value, &kWeights[t % 4]);
  out[t] = value.a + value.b + value.c + kWeights[t % 4];
}

KERNEL copy_vectors(const char* __restrict__ in, char* __restrict__ out) {
  reinterpret_cast<float4*>(out)[Index()] = reinterpret_cast<const float4*>(in)[Index()];
}
