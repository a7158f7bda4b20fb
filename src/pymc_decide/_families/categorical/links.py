"""Which categorical columns say the same, given the class.

Taken as independent, such columns would count twice. So a column may depend on one other, its
parent, as in the tree-augmented naive Bayes of Friedman, Geiger and Goldszmidt (1997). Only links
that the counts clearly support are made, so the columns form a forest.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy.special import gammaln

from pymc_decide._runtime.memory import require_memory
from pymc_decide._types import FloatArray, IntArray

#: The Bayes factor that a link needs, times the number of pairs that could show one by chance.
_LEAST_FACTOR = 3.0
#: Dirichlet priors on each level, beside one that is worth a row in all. The best of them counts,
#: so that neither side of a Bayes factor loses by expecting too few or too many levels.
_LEVEL_PRIORS = (1.0, 10.0)


@dataclass(frozen=True)
class Link:
    """Columns are numbered among the categorical ones."""

    child: int
    parent: int
    counts: FloatArray  #: (label, parent's level, level)


def count_pairs(values: FloatArray, sizes: list[int], codes: IntArray, n_labels: int) -> FloatArray:
    """(obs, column) -> (label, level, level), with the levels of all columns side by side."""
    total = sum(sizes)
    what = f"Counting the pairs among {total:,} levels"
    require_memory(6 * n_labels * total**2, what, "Merge rare levels, or use fewer columns.")
    row, column = np.nonzero((values >= 0) & (codes >= 0)[:, None])
    level = np.cumsum([0, *sizes])[column] + values[row, column].astype(int)
    own, by_label = (
        scipy.sparse.csr_array((np.ones(len(row)), (row, at)), (len(values), width))
        for at, width in ((level, total), (codes[row] * total + level, n_labels * total))
    )
    return (by_label.T @ own).toarray().reshape(n_labels, total, total)


def find_links(levels: tuple[FloatArray, ...], pairs: FloatArray | None) -> tuple[Link, ...]:
    """The forest of the strongest links. A parent's own link comes before those of its children."""
    if pairs is None:
        return ()
    sizes, n_pairs = np.array([one.shape[1] for one in levels]), scipy.special.comb(len(levels), 2)
    strength = np.maximum(_log_bayes_factors(pairs, sizes) - np.log(_LEAST_FACTOR * n_pairs), 0)
    if not strength.any():
        return ()
    graphs, blocks = scipy.sparse.csgraph, _blocks(sizes)
    forest, links, reached = graphs.minimum_spanning_tree(-strength), [], set()
    # A child learns only from rows that have its parent, so the most complete column is the root.
    # The counts settle a tie, so that the order of the columns does not.
    totals, squares = (np.array([(one**power).sum() for one in levels]) for power in (1, 2))
    for root in np.lexsort([squares, sizes, -totals]).tolist():
        if root not in reached:
            order, parents = graphs.breadth_first_order(forest, root, directed=False)
            reached |= set(order.tolist())
            for child, parent in zip(order[1:].tolist(), parents[order[1:]].tolist(), strict=True):
                links.append(Link(child, parent, pairs[:, blocks[parent], blocks[child]].copy()))
    return tuple(links)


def linked_pairs(levels: tuple[FloatArray, ...], links: tuple[Link, ...]) -> FloatArray | None:
    """The counts of pairs, as far as a saved model has them: all would show a rare level's row."""
    if len(levels) < 2:
        return None
    blocks = _blocks(np.array([one.shape[1] for one in levels]))
    pairs = np.zeros((len(levels[0]), blocks[-1].stop, blocks[-1].stop))
    for link in links:
        pairs[:, blocks[link.parent], blocks[link.child]] = link.counts
    return pairs + pairs.mT


def _blocks(sizes: IntArray) -> list[slice]:
    return [slice(end - size, end) for size, end in zip(sizes, np.cumsum(sizes), strict=True)]


def _log_bayes_factors(pairs: FloatArray, sizes: IntArray) -> FloatArray:
    """(column, column), above the diagonal: that one depends on the other, against neither.

    The child may follow its parent alike in all classes, or in each class in its own way.
    """
    starts = np.cumsum(sizes) - sizes

    def evidence(counts: FloatArray, rows: IntArray) -> FloatArray:
        """Of each child column (last axis), where each row of `counts` is multinomial."""
        totals, found = np.add.reduceat(counts, starts, axis=2), []
        for prior in (1 / sizes, *(np.full(len(sizes), one) for one in _LEVEL_PRIORS)):
            each = np.repeat(prior, sizes)
            logs = np.add.reduceat(gammaln(each + counts) - gammaln(each), starts, axis=2)
            logs += gammaln(prior * sizes) - gammaln(prior * sizes + totals)
            found.append(np.add.reduceat(logs.sum(axis=0), rows))
        return np.max(found, axis=0)

    linked = np.maximum(evidence(pairs, starts), evidence(pairs.sum(axis=0)[None], starts))
    factors = linked - evidence(np.add.reduceat(pairs, starts, axis=1), np.arange(len(sizes)))
    return np.triu(np.maximum(factors, factors.T), 1)
