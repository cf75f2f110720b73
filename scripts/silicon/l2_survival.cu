// How long does L2 keep a line at home, and how long a copy? One SM times single loads after a stream has passed.
// Prints, for each case and each MiB of the stream, where SM 0 found its own partition's lines and the other's.
#include <string>

#include "probe.cuh"

constexpr int PIECE = 4096, PIECES_A_MIB = MIB / PIECE;  // a piece has one home
constexpr int STREAM_MIB = 96, ALL_MIB = 256, PIECES = ALL_MIB * PIECES_A_MIB;
constexpr int THREADS = 512, SAMPLE = 4, REPEATS = 8;  // one line of every SAMPLE pieces is timed, so that few are added

// Which SMs touch a piece. SM 0 is in the NEAR partition.
enum Who { BOTH, NEAR, OTHER, HOME, AWAY, EITHER };
struct Step { int is_store, who, mib; };
struct Seat { int side, rank, peers; };

__device__ int cycles_of(char *at, bool is_atomic) {
  __shared__ volatile unsigned sink;
  int start = clock();
  sink = is_atomic ? atomicAdd((unsigned *)at, 0) : touch(LOAD_CG, at);
  return clock() - start;
}

// An atomic runs at home, so its latency tells how far that is.
__global__ void time_atomics(char *data, int sm, int pieces, int *cycles) {
  if (sm_id() != sm) return;
  for (int piece = 0; piece < pieces; piece++) {
    int sum = 0;
    for (int line = 0; line < 4; line++) {
      char *at = data + (long)piece * PIECE + line * 1024;
      cycles_of(at, true);
      sum += cycles_of(at, true);
    }
    cycles[piece] = sum / 4;
  }
}

__global__ void stream(char *data, Step *steps, int count, Seat *seats, int *homes, unsigned *arrived, int repeat,
                       int *cycles) {
  Seat seat = seats[sm_id()];
  int warps = THREADS / 32, lane = threadIdx.x % 32;
  unsigned sum = 0;
  for (int n = 0; n < count; n++) {
    Step step = steps[n];
    for (int within = seat.rank + threadIdx.x / 32 * seat.peers; within < PIECES_A_MIB; within += seat.peers * warps) {
      int piece = step.mib * PIECES_A_MIB + within, home = homes[piece / 32] >> piece % 32 & 1;
      int sides[] = {seat.side, 0, 1, home, !home, int(scramble(piece) & 1)};
      if (sides[step.who] != seat.side) continue;
      for (int line = 0; line < 32; line++)
        sum += touch(step.is_store ? STORE : LOAD_CG, data + (long)piece * PIECE + line * 128 + lane * 4);
    }
    if (sum == 1) cycles[0] = 0;
    __threadfence();
    grid_barrier(arrived, n + 1);
  }
  if (sm_id() || threadIdx.x) return;
  for (int n = STREAM_MIB * PIECES_A_MIB / SAMPLE - 1; n >= 0; n--) {
    char *at = data + (long)(n * SAMPLE + repeat % SAMPLE) * PIECE + scramble(n + repeat * PIECES) % 32 * 128;
    cycles[n] = cycles_of(at, false);
  }
}

std::vector<Step> steps_of(const std::string &shape, int who) {
  std::vector<Step> steps;
  for (int mib = STREAM_MIB; mib < ALL_MIB; mib++) steps.push_back({0, BOTH, mib});
  for (int mib = 0; mib < STREAM_MIB; mib++) {
    if (shape == "loads" || shape == "stores") steps.push_back({shape == "stores", who, mib});
    if (shape == "mixed") steps.push_back({mib % 2, mib % 2 ? who : BOTH, mib});  // odd MiBs are stored
    if (shape == "reread") {  // each MiB is read again 8 MiB later
      steps.push_back({0, BOTH, mib});
      if (mib >= 8) steps.push_back({0, who, mib - 8});
    }
  }
  return steps;
}

int main() {
  char *data = zeros(ALL_MIB * MIB);
  int sms = sm_count(), *cycles = zeros<int>(PIECES);
  cudaFuncSetAttribute(time_atomics, cudaFuncAttributeMaxDynamicSharedMemorySize, 120 << 10);  // one block an SM
  cudaFuncSetAttribute(stream, cudaFuncAttributeMaxDynamicSharedMemorySize, 120 << 10);
  time_atomics<<<sms, 1, 120 << 10>>>(data, 0, PIECES, cycles);
  std::vector<int> distance = to_host(cycles, PIECES), homes(PIECES / 32);
  double mean = 0;
  for (int each : distance) mean += double(each) / PIECES;
  for (int piece = 0; piece < PIECES; piece++) homes[piece / 32] |= (distance[piece] > mean) << piece % 32;

  std::vector<Seat> seats(sms);
  int peers[2] = {};
  for (int sm = 0; sm < sms; sm++) {
    time_atomics<<<sms, 1, 120 << 10>>>(data, sm, 256, cycles);
    std::vector<int> own = to_host(cycles, 256);
    double likeness = 0;
    for (int piece = 0; piece < 256; piece++) likeness += own[piece] * (distance[piece] > mean ? 1 : -1);
    seats[sm].side = likeness < 0, seats[sm].rank = peers[likeness < 0]++;
  }
  for (Seat &seat : seats) seat.peers = peers[seat.side];
  fprintf(stderr, "The partitions have %d and %d SMs.\n", peers[0], peers[1]);

  auto on_device = [](const auto &values) {
    auto *copy = zeros<typename std::decay_t<decltype(values)>::value_type>(values.size());
    cudaMemcpy(copy, values.data(), values.size() * sizeof(*copy), cudaMemcpyHostToDevice);
    return copy;
  };
  const char *names[] = {"both", "near", "other", "home", "away", "either"};
  puts("case,age_mib,own_lines,own_kept,other_lines,copied,other_kept");
  for (std::string shape : {"loads", "stores", "mixed", "reread"})
    for (int who = BOTH; who <= EITHER; who++) {
      std::vector<Step> steps = steps_of(shape, who);
      struct { int own, own_kept, other, copied, other_kept; } ages[STREAM_MIB] = {};
      for (int repeat = 0; repeat < REPEATS; repeat++) {
        stream<<<sms, THREADS, 120 << 10>>>(data, on_device(steps), steps.size(), on_device(seats), on_device(homes),
                                            zeros<unsigned>(1), repeat, cycles);
        finish();
        std::vector<int> found = to_host(cycles, STREAM_MIB * PIECES_A_MIB / SAMPLE);
        for (int n = 0; n < found.size(); n++) {
          int piece = n * SAMPLE + repeat % SAMPLE;
          auto &age = ages[STREAM_MIB - 1 - piece / PIECES_A_MIB];
          bool is_near = found[n] < 0.9 * mean, is_in_l2 = found[n] < 1.35 * mean;  // the gaps between the latencies
          if (distance[piece] > mean) age.other++, age.copied += is_near, age.other_kept += is_in_l2;
          else age.own++, age.own_kept += is_near;
        }
      }
      for (int mib = 0; mib < 64; mib++)
        printf("%s %s,%d,%d,%d,%d,%d,%d\n", shape.c_str(), names[who], mib, ages[mib].own, ages[mib].own_kept,
               ages[mib].other, ages[mib].copied, ages[mib].other_kept);
    }
}
