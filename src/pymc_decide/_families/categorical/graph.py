"""The level probabilities in a PyMC graph."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_decide._data.rows import Schema
from pymc_decide._families.categorical.blocks import CategoricalBlock
from pymc_decide._families.categorical.dirichlet import LevelPosterior
from pymc_decide._families.categorical.names import level_names, link_names


def add_levels(model: pm.Model, block: CategoricalBlock, schema: Schema) -> None:
    """Each column's strength is held at its typical value: sampled, it would make a funnel."""
    with model:
        model.add_coord("level", level_names(schema))
        parents, marginals, linked = block.parents, {}, []
        for j, one in enumerate(block.posteriors):
            if j not in parents:
                marginals[j] = _shares(str(j), one)
        for j, parent in parents.items():
            each = [_shares(f"{j}_{u}", one) for u, one in enumerate(block.given_parent[j])]
            marginals[j] = (marginals[parent][:, :, None] * pt.stack(each, axis=1)).sum(axis=1)
            linked += each
        parts = [marginals[j] for j in sorted(marginals)]
        pm.Deterministic("level_prob", pt.concatenate(parts, axis=1), dims=("label", "level"))
        if linked:
            model.add_coord("link", link_names(schema, parents))
            pm.Deterministic("linked_prob", pt.concatenate(linked, axis=1), dims=("label", "link"))


def _shares(name: str, posterior: LevelPosterior) -> pt.TensorVariable:
    """(label, level), with 0 for the levels that no row has."""
    seen, n_labels = posterior.seen, len(posterior.counts)
    if seen.sum() == 1:
        return pt.as_tensor(np.tile(1.0 * seen, (n_labels, 1)))
    prior = posterior.typical_strength * posterior.weights @ posterior.centers[:, seen]
    shares = pm.Dirichlet(f"levels_{name}", np.tile(prior, (n_labels, 1)))
    counts = pm.Data(f"level_counts_{name}", np.ascontiguousarray(posterior.counts[:, seen]))
    pm.Potential(f"level_likelihood_{name}", (counts * pt.log(shares)).sum())
    return shares if seen.all() else shares @ np.eye(len(seen))[seen]
