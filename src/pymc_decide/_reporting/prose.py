"""The finding and the cautions, in plain words."""

import numpy as np
import xarray as xr

from pymc_decide._data.names import counted
from pymc_decide._prediction.prediction import rough_rows
from pymc_decide._reporting.results import Results
from pymc_decide._reporting.tables import ATYPICAL
from pymc_decide._rounding import percent, quantity, with_interval


def finding(results: Results) -> list[str]:
    scores, sample = results.scores, results.sample
    mix = (
        ""
        if sample.stated is None
        else f", weighted to the prevalence {scores.attrs['prevalence']}"
    )
    constant = results.costs.actions[results.costs.choose(sample.mix[None])[0]]
    rule = "The prior-only rule" + ("" if results.costs.per_case else f" (always “{constant}”)")
    rows = counted(
        len(sample.codes), "left-out training row" if results.cases.left_out else "test row"
    )
    sentences = [
        f"On {rows}{mix}, the decisions cost "
        f"{quantity(scores, 'risk')} a case. Brackets hold "
        f"{percent(scores.attrs['ci_prob'])} credible intervals.",
        f"{rule} costs {quantity(scores, 'baseline_risk')}. {_verdict(scores, 'risk_saved', 1)}",
    ]
    if (pair := results.comparison) is not None:
        shortcut, own = pair.isel(model=0), pair.isel(model=1)
        flips = int(own["flips"])
        sentences.append(
            f"The {shortcut['model'].item()} costs {quantity(shortcut, 'risk')}, and takes another "
            f"action in {counted(flips, 'case')}. {_verdict(own, 'risk_diff', -1) * bool(flips)}"
        )
    return sentences


def _verdict(result: xr.Dataset, name: str, sign: int) -> str:
    """`sign` times the quantity is what the model saves."""
    saved, (low, high) = sign * float(result[name]), np.sort(sign * result[f"{name}_ci"].values)
    if high < 0:
        return f"That is better than the model, by {with_interval(-saved, -high, -low)} a case."
    if low > 0:
        return f"The model saves {with_interval(saved, low, high)} a case against it."
    return (
        "These rows do not settle which is better: the model saves "
        f"{with_interval(saved, low, high)} a case."
    )


def cautions(results: Results) -> list[str]:
    """What the reader must know before trusting the finding."""
    found, fit, decisions = [], results.fit, results.decisions
    if results.on_training_rows:
        found.append("These are the training rows, so every figure is optimistic. Use new rows.")
    if fit is not None and (checks := fit.diagnostics) and checks.faults:
        faults = " and ".join(checks.faults)
        found.append(f"{checks.sampler} sampling gave {faults}: the results may be wrong.")
    if rough := rough_rows(decisions["weight_ess"].values, results.cases.scorer.n_draws):
        found.append(
            f"In {counted(rough, 'case')} few draws carry the weight, so the risks are rough."
        )
    if "typicality" in decisions and (odd := int((decisions["typicality"] < ATYPICAL).sum())):
        found.append(
            f"{counted(odd, 'case')} of {len(results.cases):,} had a typicality under {ATYPICAL}, "
            "and so resemble no class. Check the least typical cases for slips."
        )
    return found


def roc_cautions(results: Results) -> list[str]:
    found, tail = [], (1 - results.scores.attrs["ci_prob"]) / 2
    for label, implied in results.curves.get("implied", {}).items():
        seen = results.curves["sample"][label]
        draws = np.sort(seen["auc_draws"].values)
        above = np.searchsorted(draws, implied["auc_draws"].values).mean() / len(draws)
        if not tail < above < 1 - tail and abs(implied["auc"] - seen["auc"]) > 0.005:
            found.append(
                f"For {label}, the implied AUC of {quantity(implied, 'auc')} conflicts with "
                f"{quantity(seen, 'auc')} on the test rows. Trust the test rows: the model does "
                "not describe them."
            )
    if (check := results.check) is not None and not check["fits"]:
        found.append(f"{check.attrs['finding']} The implied AUC may mislead.")
    return found
