"""The transportation problem: the cheapest way to put rows in a few places of limited size."""

import heapq

import numpy as np

from pymc_decide._kernels.jit import kernel
from pymc_decide._types import FloatArray, IntArray

#: The moves from one place to another, each as (its extra cost, minus its row).
_Heap = list[tuple[float, int]]

_NOWHERE = -1  #: the place of a row that has not come yet
_ROUNDING = 1e-13  #: the share of its length by which a path must be shorter, to count as such


@kernel
def assign(cost: FloatArray, room: IntArray) -> IntArray:
    """Give each row's place (obs,) at the least total cost, by successive shortest paths.

    `cost` is (obs, place) and `room` is (place,). There must be room for all.

    Rows come one at a time. Each takes the cheapest chain of moves that ends in a place with room,
    which keeps the assignment optimal for the rows so far. A full place has a price, under which
    no move gains, so Dijkstra's search applies. A heap for each pair of places gives the row that
    moves between them most cheaply.
    """
    n_rows, n_places = cost.shape
    # The heaps start empty. The inner comprehension only tells numba the type of their entries.
    heaps = [[(0.0, 0) for _ in range(0)] for _ in range(n_places * n_places)]
    place_of = np.full(n_rows, _NOWHERE)
    n_filled = np.zeros(n_places, np.int64)
    price = np.zeros(n_places)
    distance = np.empty(n_places)
    entering_row = np.empty(n_places, np.int64)  # the last mover on the shortest path to a place
    settled = np.empty(n_places)  # 1 where the distance is final, and otherwise 0

    for row in range(n_rows):
        for place in range(n_places):
            distance[place] = cost[row, place] + price[place]
            entering_row[place] = row
            settled[place] = 0.0

        # Search outward, until the nearest place has room.
        while True:
            place = _nearest_unsettled(distance, settled)
            if n_filled[place] < room[place]:
                break
            settled[place] = 1.0
            for destination in range(n_places):
                heap = heaps[place * n_places + destination]
                while len(heap) and place_of[-heap[0][1]] != place:  # that row has left since
                    heapq.heappop(heap)
                if len(heap) and not settled[destination]:
                    extra_cost, minus_row = heap[0]
                    length = distance[place] + extra_cost + price[destination] - price[place]
                    shortest = distance[destination]
                    if length < shortest - _ROUNDING * abs(shortest):
                        distance[destination] = length
                        entering_row[destination] = -minus_row

        for passed in range(n_places):
            price[passed] += settled[passed] * (distance[place] - distance[passed])

        # Make the moves, from the end of the path back to the new row.
        n_filled[place] += 1
        while place >= 0:
            mover = entering_row[place]
            if room[place] < n_rows:  # no row need ever leave a place that could hold them all
                _offer_moves(heaps, cost, mover, place)
            vacated = place_of[mover]
            place_of[mover] = place
            place = vacated
    return place_of


@kernel
def _nearest_unsettled(distance: FloatArray, settled: FloatArray) -> int:
    """Give the nearest place whose distance is not yet final; the first, if several tie."""
    nearest = -1
    for place in range(distance.size):
        if not settled[place] and (nearest < 0 or distance[place] < distance[nearest]):
            nearest = place
    return nearest


@kernel
def _offer_moves(heaps: list[_Heap], cost: FloatArray, row: int, place: int) -> None:
    """Push the moves by which a row could leave the place that it enters.

    The row is negated so that, of equal rows, the last is the first to be moved out again.
    """
    n_places = cost.shape[1]
    for destination in range(n_places):
        if destination != place:
            extra_cost = cost[row, destination] - cost[row, place]
            heapq.heappush(heaps[place * n_places + destination], (extra_cost, -row))
