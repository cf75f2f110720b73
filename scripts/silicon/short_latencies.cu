// What the compiler's stall counts leave out: results that a warp waits for on a scoreboard although they need no
// memory, and taken branches. One warp times a chain of each, and prints the cycles of a step.
#include "probe.cuh"

constexpr int STEPS = 256;
__constant__ unsigned chain[64];

template <typename Step> __global__ void time_chain(int *cycles, unsigned value, Step step) {
  for (int pass = 0; pass < 2; pass++) {  // the first fetches the code
    int start = clock();
#pragma unroll
    for (int n = 0; n < STEPS; n++) value = step(value);
    cycles[1] = value;
    cycles[0] = (int)clock() - start;
  }
}

template <typename Step> void run(const char *name, Step step) {
  int *cycles = zeros<int>(2);
  time_chain<<<1, 32>>>(cycles, 0, step);
  finish();
  printf("%s,%.1f\n", name, to_host(cycles, 1)[0] / double(STEPS));
}

#define STEP(text) [] __device__(unsigned x) { asm volatile(text : "+r"(x)); return x; }

int main() {
  puts("case,cycles");
  run("MUFU", STEP("ex2.approx.ftz.f32 %0, %0;"));
  run("F2I", STEP("cvt.rzi.u32.f32 %0, %0;"));
  run("POPC", STEP("popc.b32 %0, %0;"));
  run("SHFL", [] __device__(unsigned x) { return __shfl_xor_sync(~0u, x + threadIdx.x, 1); });
  run("LDC", [] __device__(unsigned x) { return *(unsigned *)((char *)chain + x); });
}
