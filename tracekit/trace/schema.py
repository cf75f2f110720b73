"""The columns of a trace, their codes and their limits. docs/trace-format.md describes each column."""

import pyarrow as pa

FORMAT_VERSION = 2
METADATA_KEY = "tracekit"

# In memory a named value is its position in these lists, and null is NULL.
NULL = -1
OPS = (
    "load",
    "store",
    "atomic",
    "load_matrix",
    "store_matrix",
    "async_load",  # the global half of an asynchronous copy to shared memory
    "async_store",  # its shared half
    "bulk_load",  # `width` bytes at each offset; the offsets are unrelated to lanes
    "bulk_store",
    "bulk_reduce",
    "barrier",
    "exit",  # accesses nothing; carries the `instructions` and `lanes` since the row before
    "prefetch",  # into L2
    "bulk_prefetch",
    "tensor_load",  # a box of a tensor map; the offsets are its coordinates
    "tensor_store",
    "tensor_reduce",
    "tensor_prefetch",
    "read_operands",  # this warp's share, `width` bytes, of what the tensor cores read for a warp group's product
    "arrive",  # at the barrier that `address` names
    "wait",  # until that barrier has had `arrivals`
)
LOAD, STORE, ATOMIC, LOAD_MATRIX, STORE_MATRIX, ASYNC_LOAD, ASYNC_STORE = range(7)
BULK_LOAD, BULK_STORE, BULK_REDUCE, BARRIER, EXIT, PREFETCH, BULK_PREFETCH = range(7, 14)
TENSOR_LOAD, TENSOR_STORE, TENSOR_REDUCE, TENSOR_PREFETCH, READ_OPERANDS, ARRIVE, WAIT = range(14, 21)

SPACES = ("global", "shared", "local", "constant", "texture", "cluster")
GLOBAL, SHARED, LOCAL, CONSTANT, TEXTURE, CLUSTER = range(6)
# The space `cluster` is the shared memory of a cluster's blocks. An address has the block's rank above the offset.
RANK_SHIFT = 24
# An mbarrier is known by its address, which is even. Block barrier n has the offset 2n + 1, and the cluster's the next.
CLUSTER_BARRIER = 2 * 16 + 1

HINTS = (
    "bypass_l1",
    "read_only",
    "evict_first",
    "evict_last",
    "no_allocate",
    "last_use",
    "combine",  # of a shared atomic: lanes with one address make one update
)
BYPASS_L1, READ_ONLY, EVICT_FIRST, EVICT_LAST, NO_ALLOCATE, LAST_USE, COMBINE = range(7)

NAMES = {"op": OPS, "space": SPACES, "cache": HINTS}

# The operations that each space has.
SPACE_OPS = {
    GLOBAL: (
        *(LOAD, STORE, ATOMIC, PREFETCH, ASYNC_LOAD),
        *(BULK_LOAD, BULK_STORE, BULK_REDUCE, BULK_PREFETCH),
        *(TENSOR_LOAD, TENSOR_STORE, TENSOR_REDUCE, TENSOR_PREFETCH),
    ),
    SHARED: (LOAD, STORE, ATOMIC, LOAD_MATRIX, STORE_MATRIX, ASYNC_STORE, READ_OPERANDS),
    LOCAL: (LOAD, STORE),
    CONSTANT: (LOAD,),
    TEXTURE: (LOAD,),
    CLUSTER: (LOAD, STORE, ATOMIC, BULK_STORE, ARRIVE, WAIT),
}

MAX_LANES = 64
MAX_LANE_BYTES = 32
MAX_ADDRESS = 1 << 60
MAX_OFFSET = 1 << 24  # of shared, local and constant addresses
MAX_TEXEL = 1 << 30
MAX_BLOCKS = 1 << 46
MAX_WARPS = 1 << 16  # in a block
MAX_CLUSTER_BLOCKS = 16
MAX_RANK = 5  # of a tensor
MAX_BULK_OFFSETS = 1 << 16
MAX_BULK_BYTES = 1 << 20

SCHEMA = pa.schema(
    [
        pa.field("launch", pa.int32(), nullable=False),
        pa.field("block", pa.int64(), nullable=False),
        pa.field("warp", pa.int32(), nullable=False),
        pa.field("pc", pa.int64()),
        pa.field("op", pa.string(), nullable=False),
        pa.field("space", pa.string()),
        pa.field("width", pa.int32(), nullable=False),
        pa.field("mask", pa.uint64(), nullable=False),
        pa.field("address", pa.int64()),
        pa.field("stride", pa.int64()),
        pa.field("offsets", pa.binary()),
        pa.field("cache", pa.string()),
        pa.field("l2_prefetch", pa.int32()),
        pa.field("texture", pa.int32()),
        pa.field("sm", pa.int32()),
        pa.field("source", pa.int32()),
        pa.field("instructions", pa.int32()),
        pa.field("lanes", pa.int64()),
        pa.field("tensor_macs", pa.int64()),
        pa.field("tensor_map", pa.int32()),
        pa.field("receivers", pa.int32()),
        pa.field("arrivals", pa.int32()),
        pa.field("awaits", pa.int32()),
        pa.field("cycles", pa.int32()),
    ]
)
# A file may lack these, as those of version 1 do. They are then null.
OPTIONAL_COLUMNS = ("tensor_macs", "tensor_map", "receivers", "arrivals", "awaits", "cycles")
