// What does L2 keep, and where? A launch is a script of phases; each walks lines from one SM or from all.
#include <string>

#include "probe.cuh"

constexpr int ALL = -1, COPY = 100, UPDATE = 101, IDLE = 102, RANDOM = 103, BULK_STORE = 104;

struct Phase {
  int op, sm;
  long lines;
  unsigned words = ~0u;  // of each line
  long first_line = 0;
  int rotate = 0;        // with ALL, SM s takes the share of SM s + rotate
  int stride = 1;        // in lines
};
struct Script {
  Phase phases[6];
  int count;
};

template <int OP> __device__ unsigned walk(const Phase &phase, char *data, long begin, long end, int seed) {
  unsigned sum = 0;
  for (long line = begin + threadIdx.x / 32; line < end; line += 128) {
    unsigned values[4] = {};
#pragma unroll
    for (int i = 0; i < 4; i++) {
      long index = line + 32 * i;
      if (index >= end) continue;
      if (OP == RANDOM) index = scramble(index + (seed << 24)) % (unsigned)phase.lines;
      char *at = data + 128 * (phase.first_line + index * phase.stride) + 4 * (threadIdx.x % 32);
      values[i] = touch(OP >= COPY ? LOAD_CG : OP, at);
      if (OP == COPY || OP == UPDATE) *(unsigned *)(at + (OP == COPY) * 128 * MIB) = values[i];
    }
    sum += values[0] + values[1] + values[2] + values[3];
  }
  return sum;
}

// Each warp sends pieces of 1 KiB from shared memory.
__device__ void store_in_bulk(const Phase &phase, char *data, long begin, long end) {
  extern __shared__ __align__(128) char piece[];
  if (threadIdx.x % 32) return;
  for (long line = begin + threadIdx.x / 32 * 8; line < end; line += 256)
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%2], %1;"
                 "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::"l"(data + 128 * (phase.first_line + line)),
                 "r"((unsigned)min(end - line, 8L) * 128), "r"((unsigned)__cvta_generic_to_shared(piece)) : "memory");
}

__global__ void __launch_bounds__(1024) probe(const __grid_constant__ Script script, char *data, unsigned *arrived) {
  unsigned sum = 0;
  for (int index = 0; index < script.count; index++) {
    const Phase &phase = script.phases[index];
    long share = (sm_id() + phase.rotate) % gridDim.x, begin = 0, end = phase.sm == sm_id() ? phase.lines : 0;
    if (phase.sm == ALL) begin = phase.lines * share / gridDim.x, end = phase.lines * (share + 1) / gridDim.x;
    if (phase.words >> threadIdx.x % 32 & 1) switch (phase.op) {
#define WALK(OP) case OP: sum += walk<OP>(phase, data, begin, end, index); break;
        WALK(LOAD) WALK(LOAD_CG) WALK(LOAD_NC) WALK(LOAD_CS) WALK(LOAD_NO_ALLOCATE) WALK(LOAD_128B) WALK(LOAD_256B)
        WALK(STORE) WALK(STORE_CG) WALK(STORE_CS) WALK(REDUCE) WALK(COPY) WALK(UPDATE) WALK(RANDOM)
        case BULK_STORE: store_in_bulk(phase, data, begin, end); break;
        case IDLE: wait_cycles(phase.lines);
      }
    if (sum == 0x12345678) data[0] = 1;
    if (index + 1 < script.count) grid_barrier(arrived, index + 1);
  }
}

char *data;
unsigned *arrived;

void launch(std::vector<Phase> phases) {
  const char *mixed[] = {"copy", "update", "idle", "random", "bulk_store"};
  Script script = {{}, (int)phases.size()};
  std::copy(phases.begin(), phases.end(), script.phases);
  printf("case");
  for (Phase p : phases)
    printf(" %s:%d:%ld:%x:%ld:%d:%d", p.op >= COPY ? mixed[p.op - COPY] : OP_NAMES[p.op], p.sm, p.lines, p.words, p.first_line, p.rotate, p.stride);
  printf("\n");
  cudaMemset(arrived, 0, 4);
  cudaFuncSetAttribute(probe, cudaFuncAttributeMaxDynamicSharedMemorySize, 120 << 10);
  probe<<<sm_count(), 1024, 120 << 10>>>(script, data, arrived);  // room for one block on an SM
  finish();
}

long lines_in(int mib) { return mib * MIB / 128; }

void rules() {
  const long N = 16384;
  for (int other = 0; other < 16; other += 2) {
    launch({{LOAD_CG, 2, N}, {LOAD_CG, other, N}});
    launch({{STORE, 2, N}, {LOAD_CG, other, N}});
    launch({{LOAD_CG, 2, N, 0xff}, {LOAD_CG, other, N, 0xff00}});
    launch({{LOAD_CG, 2, N}, {STORE, other, N}, {LOAD_CG, 2, N}});
  }
  for (int op : {LOAD, LOAD_128B, LOAD_256B}) {
    launch({{op, 2, N, 0xff, 0, 0, 2}});
    launch({{op, 2, N, 0xff}, {LOAD_CG, 2, N}});
  }
  for (int op : {STORE, REDUCE})
    for (unsigned words : {1u, 0xffu, ~0u}) {
      launch({{op, 2, N, words}});
      launch({{op, 2, N, words}, {LOAD_CG, 2, N, 0xff}});
      launch({{op, 2, N, words}, {LOAD_CG, 2, N, 0xff00}});
      launch({{LOAD_CG, 2, N}, {op, 2, N, words}, {LOAD_CG, 2, N}});
    }
  launch({{STORE, 2, N, 0x0f}, {STORE, 2, N, 0xf0}, {LOAD_CG, 2, N, 0xff}});
  // L1's rules, on few enough lines for it to hold.
  for (int first : {LOAD, LOAD_CG, LOAD_NC, LOAD_CS, LOAD_NO_ALLOCATE, STORE, STORE_CG, STORE_CS, REDUCE}) {
    launch({{first, 2, 256}, {LOAD, 2, 256}});
    launch({{LOAD, 2, 256}, {first, 2, 256}, {LOAD, 2, 256}});
  }
  launch({{STORE, 2, 256, 1}, {LOAD, 2, 256, 1}});
  launch({{STORE, 2, 256, 1}, {LOAD, 2, 256, 2}});
  launch({{STORE, 2, 256, 0x0f}, {STORE, 2, 256, 0xf0}, {LOAD, 2, 256, 0xff}});
  launch({{LOAD, 2, 256}, {STORE, 2, 256, 1}, {LOAD, 2, 256}});
}

void capacity() {
  for (int mib : {16, 20, 24, 26, 28, 30, 32, 34, 36, 40, 44, 48, 52, 56, 64, 80}) {
    long n = lines_in(mib);
    launch({{LOAD_CG, ALL, n}, {LOAD_CG, ALL, n}, {LOAD_CG, ALL, n}});
    launch({{LOAD_CG, ALL, n}, {LOAD_CG, ALL, n, ~0u, 0, 37}, {LOAD_CG, ALL, n, ~0u, 0, 74}});
    launch({{LOAD_CG, 2, n}, {LOAD_CG, 2, n}, {LOAD_CG, 2, n}});
  }
  for (int mib : {4, 8, 12, 16, 20, 24, 28, 32, 40, 48, 64, 96}) {
    long n = lines_in(mib);
    for (int op : {(int)STORE, (int)REDUCE, COPY, UPDATE}) launch({{op, ALL, n}});
    launch({{STORE, 2, n}});
    launch({{STORE, ALL, n, 1}});
    launch({{STORE, ALL, n, 0xff}});
    launch({{STORE, ALL, n}, {STORE, ALL, n}});
    launch({{STORE, ALL, n}, {LOAD_CG, ALL, n}});
    launch({{STORE, ALL, lines_in(8), ~0u, lines_in(128)}, {LOAD_CG, ALL, n}});
    if (mib < 24) continue;
    launch({{RANDOM, ALL, n}, {RANDOM, ALL, n}, {RANDOM, ALL, n}});
    launch({{LOAD_CG, ALL, n, 0xff}, {LOAD_CG, ALL, n, 0xff}});
  }
  for (int mib : {8, 16, 32}) launch({{STORE, ALL, lines_in(mib)}, {IDLE, ALL, 400000}});
}

// Does a stream push out 8 MiB that were used before it? The last phase's misses tell.
void replacement() {
  const long HOT = lines_in(8), AT = lines_in(192);
  const Phase read = {LOAD_CG, ALL, HOT, ~0u, AT}, by_others = {LOAD_CG, ALL, HOT, ~0u, AT, 37};
  for (int mib : {16, 24, 28, 32, 36, 40, 48, 64, 96}) {
    for (int op : {(int)LOAD_CG, (int)STORE}) {
      const Phase stream = {op, ALL, lines_in(mib)};
      launch({read, stream, read});
      launch({read, read, read, stream, read});
      launch({read, by_others, stream, read});
      launch({{STORE, ALL, HOT, ~0u, AT}, stream, read});
    }
    for (int op : {BULK_STORE, (int)STORE_CS, (int)LOAD_CS}) launch({read, {op, ALL, lines_in(mib)}, read});
  }
}

int main(int count, char **arguments) {
  data = zeros(256 * MIB), arrived = zeros<unsigned>(1);
  const std::string question = count > 1 ? arguments[1] : "";
  question == "capacity" ? capacity() : question == "replacement" ? replacement() : rules();
}
