"""How the GPU reaches a buffer, by the kind of memory that it is in."""

from typing import NamedTuple

from tracekit.gpu.spec import Gpu
from tracekit.models.caches.requests import DEVICE, HOST, HOST_UNCACHED
from tracekit.trace.tables import Buffer


class Reach(NamedTuple):
    page_shift: int
    route: int
    managed: bool
    skips_l1: bool
    is_usual: bool  # plain device memory


def reach_of(gpu: Gpu, buffer: Buffer) -> Reach:
    """What a buffer does not state is as the GPU's settings say."""
    kind = "device" if gpu.memory.integrated else buffer.kind or gpu.memory.kind
    cached = gpu.host.cached if buffer.cached is None else buffer.cached
    coherent = gpu.host.coherent if buffer.coherent is None else buffer.coherent
    return Reach(
        page_shift=(buffer.page_bytes or gpu.mmu.page).bit_length() - 1,
        route=DEVICE if kind != "host" else HOST if cached and gpu.l2.size else HOST_UNCACHED,
        managed=kind == "managed",
        skips_l1=kind == "host" and coherent,
        is_usual=kind not in ("host", "managed"),
    )
