// How many lookups does a multicast make, and does it merge with those of other clusters? In each step every block
// asks for one box, for itself or for some blocks of its cluster.
#include "tensor.cuh"

constexpr int STEPS = 64, TICK_BITS = 12, BLOCKS = 112, ROWS = 32, BOX_BYTES = 128 * ROWS;

struct Plan {
  int cluster;
  int receivers, spacing;  // of a box, and the ranks from one of them to the next
  bool is_shared;          // all clusters ask for the same boxes
  bool is_cold;
  int delay;               // in cycles, from one cluster of a GPC to the next
};

__global__ void probe(const __grid_constant__ CUtensorMap map, Plan plan, unsigned long long *start) {
  extern __shared__ __align__(128) char boxes[];
  __shared__ uint64_t barrier;
  const int rank = blockIdx.x % plan.cluster, cluster = blockIdx.x / plan.cluster;
  const int first = rank - rank / plan.spacing % plan.receivers * plan.spacing;
  uint16_t receivers = 0;
  for (int n = 0; n < plan.receivers; ++n) receivers |= 1 << (first + n * plan.spacing);
  init_barrier(&barrier, 1);
  const unsigned long long mine = (nanoseconds() >> TICK_BITS) + 8, agreed = atomicCAS(start, 0, mine);
  for (int step = 0; step < STEPS; ++step) {
    expect_bytes(&barrier, plan.receivers * BOX_BYTES);
    sync_cluster();
    for (unsigned long long due = ((agreed ? agreed : mine) + step) << TICK_BITS; nanoseconds() < due;) {}
    wait_cycles(plan.delay * (cluster / 8));
    const int row = ((plan.is_cold ? step : step % 2) * BLOCKS + (plan.is_shared ? rank : blockIdx.x)) * ROWS;
    if (plan.receivers == 1) load_box(boxes, &map, 0, row, &barrier);
    else multicast_box(boxes + rank * BOX_BYTES, &map, 0, row, &barrier, receivers);
    wait(&barrier, step % 2);
  }
  sync_cluster();
}

void launch(Plan plan) {
  static CUtensorMap map = tiled_map(zeros(STEPS * BLOCKS * BOX_BYTES), 32, STEPS * BLOCKS * ROWS, 32, 32, ROWS);
  static auto start = zeros<unsigned long long>(1);
  printf("case cluster=%d receivers=%d spacing=%d shared=%d cold=%d delay=%d\n", plan.cluster, plan.receivers,
         plan.spacing, plan.is_shared, plan.is_cold, plan.delay);
  cudaLaunchAttribute size = {cudaLaunchAttributeClusterDimension};
  size.val.clusterDim = {unsigned(plan.cluster), 1, 1};
  const cudaLaunchConfig_t config = {BLOCKS, 1, 120 << 10, 0, &size, 1};  // room for one block on an SM
  cudaMemset(start, 0, 8);
  cudaFuncSetAttribute(probe, cudaFuncAttributeMaxDynamicSharedMemorySize, 120 << 10);
  cudaLaunchKernelEx(&config, probe, map, plan, start);
  finish();
}

int main() {
  for (Plan plan : {Plan{2, 1, 1}, {2, 2, 1}, {4, 1, 1}, {4, 2, 1}, {4, 2, 2}, {4, 4, 1}, {8, 2, 4}, {8, 4, 1}, {8, 4, 2}, {8, 8, 1}})
    for (bool is_cold : {true, false}) {
      launch({plan.cluster, plan.receivers, plan.spacing, false, is_cold, 0});
      for (int delay : {0, 100, 300, 900}) launch({plan.cluster, plan.receivers, plan.spacing, true, is_cold, delay});
    }
}
