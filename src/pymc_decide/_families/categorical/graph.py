"""The level probabilities in a PyMC graph."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_decide._data.rows import Schema
from pymc_decide._families.categorical.blocks import CategoricalBlock, level_names


def add_levels(model: pm.Model, block: CategoricalBlock, schema: Schema) -> None:
    """Each column's strength is held at its typical value: sampled, it would make a funnel."""
    with model:
        model.add_coord("level", level_names(schema))
        parts = []
        for j, one in enumerate(block.posteriors):
            prior = np.tile(one.typical_strength * one.weights @ one.centers, (len(one.counts), 1))
            parts.append(pm.Dirichlet(f"levels_{j}", prior))
            counts = pm.Data(f"level_counts_{j}", one.counts)
            pm.Potential(f"level_likelihood_{j}", (counts * pt.log(parts[-1])).sum())
        pm.Deterministic("level_prob", pt.concatenate(parts, axis=1), dims=("label", "level"))
