"""The cheapest way to place rows in a few places of limited size."""

import heapq
from typing import Any

import numpy as np

from pymc_decide._kernels.jit import kernel
from pymc_decide._types import FloatArray, IntArray


@kernel
def assign(cost: FloatArray, room: IntArray) -> IntArray:
    """(obs, place), (place,) -> (obs,), by successive shortest paths. There must be room for all.

    Rows come one at a time. Each takes the cheapest chain of moves that ends in a place with room,
    which keeps the assignment optimal for the rows so far. A full place has a price, under which
    no move gains, so Dijkstra's search applies. A heap for each pair of places gives the row that
    moves between them most cheaply.
    """
    n_rows, n_places = cost.shape
    heaps = [[(0.0, 0) for _ in range(0)] for _ in range(n_places * n_places)]
    where, filled, price = np.full(n_rows, -1), np.zeros(n_places, np.int64), np.zeros(n_places)
    distance, mover, done = np.empty(n_places), np.empty(n_places, np.int64), np.empty(n_places)
    for row in range(n_rows):
        for a in range(n_places):
            distance[a], mover[a], done[a] = cost[row, a] + price[a], row, 0.0
        while True:
            a = _nearest(distance, done)
            if filled[a] < room[a]:
                break
            done[a] = 1.0
            for b in range(n_places):
                heap = heaps[a * n_places + b]
                while len(heap) and where[-heap[0][1]] != a:
                    heapq.heappop(heap)
                if len(heap) and not done[b]:
                    further = distance[a] + heap[0][0] + price[b] - price[a]
                    if further < distance[b] - 1e-13 * abs(distance[b]):
                        distance[b], mover[b] = further, -heap[0][1]
        for b in range(n_places):
            price[b] += done[b] * (distance[a] - distance[b])
        filled[a] += 1
        while a >= 0:
            moved = mover[a]
            if room[a] < n_rows:
                _enter(heaps, cost, moved, a)
            where[moved], a = a, where[moved]
    return where


@kernel
def _nearest(distance: FloatArray, done: FloatArray) -> int:
    best = -1
    for a in range(distance.size):
        if not done[a] and (best < 0 or distance[a] < distance[best]):
            best = a
    return best


@kernel
def _enter(heaps: Any, cost: FloatArray, row: int, place: int) -> None:
    """Of equal rows, the last is the first to be moved out again."""
    for b in range(cost.shape[1]):
        if b != place:
            heapq.heappush(
                heaps[place * cost.shape[1] + b], (cost[row, b] - cost[row, place], -row)
            )
