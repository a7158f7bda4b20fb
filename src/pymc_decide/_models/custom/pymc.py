"""A user's PyMC model as a classifier."""

from collections.abc import Callable
from typing import Any

from pymc_decide._data.training import Training
from pymc_decide._fitting.run import Run
from pymc_decide._models.custom.sampled import CustomClassifier, CustomFit
from pymc_decide._types import Seed


class PyMCClassifier(CustomClassifier):
    """Any PyMC model that gives class probabilities.

    Parameters
    ----------
    build
        ``build(X, y)`` returns a ``pm.Model``, and is called afresh for every fit. `X` is a
        DataFrame, whose categorical columns are pandas categoricals. `y` holds each label's
        position in ``classes_``, which are sorted.

        The features enter through ``pm.Data("X", X)``, or through one ``pm.Data`` for each column
        that is used, named after it; a categorical one holds its codes. The model has a
        Deterministic ``p``: for each row the probability of the last of two labels, or of every
        label. A generative model has ``log_joint`` instead, for each row and label.
    categorical, draws, chains, random_state, progressbar
        As in :class:`BayesianDiscriminant`.
    sample_kwargs
        For ``pm.sample``. With none but ``tune``, ``target_accept`` and ``cores``, nutpie samples
        the model, and compiles it once for all folds.

    Attributes
    ----------
    classes_, n_features_in_, feature_names_in_
        As in scikit-learn. See also ``idata_`` and ``diagnostics_``.
    """

    def __init__(
        self,
        build: Callable[[Any, Any], Any],
        *,
        categorical: Any = None,
        draws: int = 1000,
        chains: int = 4,
        random_state: Seed = None,
        progressbar: bool = True,
        sample_kwargs: dict[str, Any] | None = None,
    ) -> None:
        self.build = build
        self.categorical = categorical
        self.draws = draws
        self.chains = chains
        self.random_state = random_state
        self.progressbar = progressbar
        self.sample_kwargs = sample_kwargs

    def _sample(self, training: Training, run: Run, idata: Any) -> CustomFit:
        from pymc_decide._models.custom.convention import fit_graph

        return fit_graph(self.build, training, run, idata)
