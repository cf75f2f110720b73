"""Requests packed into integers, and the divisions that are done by multiplying, at the limits of the settings."""

import random

import numpy as np
import pytest

from tracekit.gpu.load import load_gpu
from tracekit.models.caches import requests as r
from tracekit.models.caches.geometry import geometry
from tracekit.models.caches.slicing import dealt, first_target, home_in, l2_geometry, set_in, slice_in
from tracekit.models.hashing import MODULO, set_of
from tracekit.trace.traits import ATOMIC


def test_no_field_of_a_sender_runs_into_another():
    largest = r.Sender((1 << 32) - 1, 255, 255, 15, 8, ATOMIC, r.HOST_UNCACHED, r.COPY, 1)
    for name in largest._fields:
        one = r.Sender(*[0] * len(largest))._replace(**{name: getattr(largest, name)})
        packed = r.from_sm(one.gpc, one.near) | r.of_instruction(one.account, one.time, one.fetch)
        packed |= r.of_kind(one.direction, one.route, one.role) | r.BY_POLICY * one.is_by_policy
        assert r.unpacked(packed, r.kind_in(packed)) == one


@pytest.mark.parametrize("sets", [3, 7, 48, 12_800, (1 << 26) - 17])
def test_a_lines_set_is_its_remainder(sets):
    cache, draw = geometry(sets, 1, set_hash=MODULO), random.Random(sets)
    multiples = [sets * (draw.getrandbits(draw.randrange(1, 57)) // sets + 1) for _ in range(200)]
    for line in [0, (1 << 57) - 1, *(multiple + step for multiple in multiples for step in (-1, 0, 1))]:
        assert set_of(cache, line) == line % sets


def test_dealing_gives_each_set_one_place_and_neighbours_different_slices():
    l2, slicing = l2_geometry(load_gpu("h100", {"l2.size": "480KiB"}))
    targets = [dealt(slicing, index << 4 | 1) for index in range(l2.sets)]
    assert sorted(map(set_in, targets)) == list(range(l2.sets)) and set(map(home_in, targets)) == {1}
    runs = np.reshape([slice_in(slicing, target) for target in targets], (-1, slicing.slices))
    assert (np.sort(runs) == np.arange(slicing.slices)).all()


@pytest.mark.parametrize("slices", [1, 3, 1023])
def test_the_largest_l2_has_each_target_in_its_slices_range(slices):
    shape = {"l2.size": "4GiB", "l2.ways": 1, "l2.partitions": 1, "l2.slices": slices}
    l2, slicing = l2_geometry(load_gpu("h100", shape))
    assert l2.sets > 1 << 24
    for number in range(slices):
        first, end = first_target(slicing, number), first_target(slicing, number + 1)
        assert slice_in(slicing, first) == slice_in(slicing, end - 1) == number
    last_run = [dealt(slicing, index << 4) for index in range(l2.sets - slices, l2.sets)]
    assert sorted(map(set_in, last_run)) == [(number + 1) * slicing.slice_sets - 1 for number in range(slices)]
