"""What the reader of a report must know before trusting its finding."""

import math

import numpy as np
import xarray as xr
from scipy.special import ndtri

from pymc_decide._data.names import counted, listed
from pymc_decide._decision.decide import too_many_atypical
from pymc_decide._decision.words import named
from pymc_decide._prediction.prediction import rough_rows
from pymc_decide._report.finding import label_name
from pymc_decide._report.results import Results
from pymc_decide._results import plain_number, quantity
from pymc_decide._scores.evaluate import prior_only_actions
from pymc_decide._types import FloatArray, Side

_FALSE_CAUTIONS = 0.05  #: the chance of naming any difference between subgroups that are alike
_LEAST_RATIO = 1.25  #: between two rates of error, for their difference to matter
_FEW_ROWS = 15
_FEW_GROUPS = 6  #: the fewest for which the intervals' coverage was measured
_SLOPES, _RATIOS = (0.8, 1.25), (0.85, 1.18)  #: beyond which a fault in calibration matters
_SEVERAL = 1.3  #: takes a 95% interval to about 99%, as Bonferroni's rule does for five checks
_LEAST_AUC_GAP = 0.005  #: a smaller one does not show in two decimals
_MOST_SHOWN = 4


def reasons(results: Results) -> list[str]:
    checks = (
        _wrong_way,
        _other_mix,
        _sure_misses,
        _few_rows,
        _few_groups,
        _calibration,
        _unequal_errors,
        _subgroups,
        _backwards,
        _sampling,
        _atypical,
        _misfit,
    )
    return [text for check in checks if (text := check(results))]


def _other_mix(results: Results) -> str | None:
    """The rule and its baseline decide by the same class shares, which these rows may not have."""
    sample, scores = results.sample, results.scores
    costs = results.costs.at(sample.rows)
    actions = prior_only_actions(costs, sample.mix, len(sample))
    best = sample.mean(costs.incurred(actions, sample.codes))
    if scores["risk_saved_ci"][0] <= 0 or best >= scores["risk_ci"][1]:
        return None
    return (
        "These rows have another mix of labels than the model was given. For one who knows theirs, "
        f"ignoring the features would cost {plain_number(best)} for each case. If their mix is the "
        "real one, pass it to the model as prevalence=."
    )


def _sure_misses(results: Results) -> str | None:
    if not (count := float(results.scores["sure_misses"])):
        return None
    return (
        f"In {counted(math.ceil(count), 'case')} the true label had a probability of exactly 0, as "
        "after rounding. The calibration slope leaves such probabilities out, and the log loss "
        "takes them as 2e-16, so it is mostly a count of those cases."
    )


def _reversed(results: Results) -> list[Side]:
    """The labels whose probability is clearly higher for the cases that lack them."""
    curves = zip(results.drawable, results.curves.get("sample", {}).values(), strict=False)
    return [side for side, curve in curves if curve["auc_ci"][1] < 0.5]


def _wrong_way(results: Results) -> str | None:
    if not (names := [label_name(results, k) for k in _reversed(results)]):
        return None
    return (
        f"The probabilities of {listed(names[:_MOST_SHOWN])} point the wrong way: they are higher "
        "for the other cases. The labels may be swapped, or the wrong one may be named as positive."
    )


def _few_rows(results: Results) -> str | None:
    sample = results.sample
    counts = np.bincount(sample.codes, sample.counts, len(sample.labels)).astype(int)
    few = [
        f"{counts[k]} of {label_name(results, k)}"
        for k in np.flatnonzero(counts < _FEW_ROWS).tolist()
    ]
    if not few:
        return None
    shown = listed(few) if len(few) <= _MOST_SHOWN else f"under {_FEW_ROWS} of {len(few):,} labels"
    return f"There are few cases ({shown}), so little is known about how the rule does on those."


def _few_groups(results: Results) -> str | None:
    if not 0 < (n_groups := results.sample.n_groups) < _FEW_GROUPS:
        return None
    lost = "" if results.has_areas else " They are too few for an AUC across groups."
    return f"There are only {n_groups} groups, so little is known about other ones.{lost}"


def _calibration(results: Results) -> str | None:
    scores, labels = results.scores, results.cases.labels
    faults: dict[str, list[str]] = {}
    places = [results.place] if results.place is not None else range(len(labels) == 2, len(labels))
    texts = {
        "calibration_slope": (_SLOPES, "are too extreme", "are too timid"),
        "observed_over_expected": (_RATIOS, "run too high", "run too low"),
    }
    for k in [k for k in places if k not in _reversed(results)]:
        one = scores.isel(label=k) if results.place is None else scores
        for name, ((least, most), below, above) in texts.items():
            value = float(one[name])
            low, high = _widened(one, name, len(places))
            if (value < least and high < 1) or (value > most and low > 1):
                faults.setdefault(below if value < 1 else above, []).append(label_name(results, k))
    if not faults:
        return None
    by_labels: dict[str, list[str]] = {}
    for fault, names in faults.items():
        by_labels.setdefault(listed(names[:_MOST_SHOWN]), []).append(fault)
    found = [f"of {whose} {listed(own)}" for whose, own in by_labels.items()]
    return (
        f"The probabilities {', and those '.join(found)}, so the rule may not make the "
        "best of these costs. The section on calibration shows by how much."
    )


def _unequal_errors(results: Results) -> str | None:
    """For each kind of error, the two subgroups that differ most, of those that clearly do.

    The interval of a difference comes from those of its two rates (Newcombe's method), stretched
    for the number of comparisons.
    """
    each, roles = results.subgroups, results.costs.roles(results.cases.labels)
    if each is None or roles is None or each.sizes["subgroup"] < 2:
        return None
    own, names = roles[0], [named(name) for name in each["subgroup"].values]
    errors = [(k, own[j]) for k in range(len(own)) for j in range(len(own)) if j != k]
    errors = [one for one in errors if results.scores["confusion"].values[one] > 0]
    n_comparisons = max(len(errors), 1) * math.comb(len(names), 2)
    stretch = ndtri(_FALSE_CAUTIONS / 2 / n_comparisons) / ndtri((1 - each.attrs["ci_prob"]) / 2)
    found = []
    for k, action in errors:
        rate, (low, high) = (
            each["action_rate"].values[:, k, action],
            each["action_rate_ci"].values[:, k, action].T,
        )
        with np.errstate(invalid="ignore", divide="ignore"):
            clarity = (rate[:, None] - rate) / np.hypot((rate - low)[:, None], high - rate)
        clear = (rate[:, None] > _LEAST_RATIO * rate) & (clarity > stretch)
        gaps = np.where(clear, rate[:, None] - rate, 0)
        worse, better = np.unravel_index(gaps.argmax(), gaps.shape)
        if clear.any():
            times = f", or {rate[worse] / rate[better]:.1f} times as often" if rate[better] else ""
            taken = named(results.costs.actions[action])
            kind = _kind_of_error(results, k, action in own[results.positives])
            found.append(
                f"Cases of {label_name(results, k)} get {taken}{kind} "
                f"in {rate[worse]:.0%} of {names[worse]} and in {rate[better]:.0%} of "
                f"{names[better]}{times}."
            )
    return (
        f"The errors fall unequally on the subgroups. {' '.join(found[:_MOST_SHOWN])}"
        if found
        else None
    )


def _kind_of_error(results: Results, label: int, called_positive: bool) -> str:
    if label in results.positives:
        return "" if called_positive else " (a miss)"
    return " (a false alarm)" if called_positive else ""


def _subgroups(results: Results) -> str | None:
    if (each := results.subgroups) is None:
        return None
    names, found = [named(name) for name in each["subgroup"].values], []
    if worse := [names[g] for g in np.flatnonzero(each["risk_saved_ci"].values[:, 1] < 0)]:
        found.append(f"in {listed(worse[:_MOST_SHOWN])} it does worse than ignoring the features")
    for name, what in {"auc": "AUC", "observed_over_expected": "calibration"}.items():
        if name in each and each[name].dims == ("subgroup",):
            ends = _widened(each, f"{name}_diff", len(names) - 1)
            if other := [names[g] for g in np.flatnonzero(ends.prod(axis=1) > 0)]:
                found.append(
                    f"its {what} in {listed(other[:_MOST_SHOWN])} differs from that in {names[0]}"
                )
    return f"The rule does not work alike in all subgroups: {'; '.join(found)}." if found else None


def _widened(result: xr.Dataset, name: str, n_checks: int) -> FloatArray:
    """An interval, wider if it is one of several, so that chance alone seldom gives a caution."""
    value = result[name].values[..., None]
    return value + (_SEVERAL if n_checks > 1 else 1.0) * (result[f"{name}_ci"].values - value)


def _backwards(results: Results) -> str | None:
    rivals = [name for name, one in results.rival_curves.items() if one["auc_ci"][1] < 0.5]
    if not rivals:
        return None
    return (
        f"The rival {listed([named(name) for name in rivals])} ranks the cases backwards, so that "
        "comparison is unfair. If low values mean the positive label, negate it."
    )


def _sampling(results: Results) -> str | None:
    for checks in results.description.chains:
        if checks.faults:
            return (
                f"{checks.sampler} sampling gave {listed(checks.faults)}: the results may be wrong."
            )
    if rough := rough_rows(results.decisions["weight_ess"].values, results.cases.scorer):
        return f"In {counted(rough, 'case')} few draws carry the weight, so the risks are rough."
    return None


def _atypical(results: Results) -> str | None:
    decisions = results.decisions
    if "typicality" not in decisions or not (
        found := too_many_atypical(decisions["typicality"].values)
    ):
        return None
    return f"Many cases resemble no class: {found} Check the least typical ones for slips."


def _misfit(results: Results) -> str | None:
    if results.check is None or results.check["fits"]:
        return None
    return (
        "The model does not fit the features well, so its certainty about single cases may be "
        "misplaced. The scores on this page do not rest on that fit."
    )


def about_the_model(results: Results) -> list[str]:
    """For the diagnostics: where the model's own claims and the rows disagree."""
    found, tail = [], (1 - results.scores.attrs["ci_prob"]) / 2
    for label, implied in results.curves.get("implied", {}).items():
        seen = results.curves["sample"][label]
        draws = np.sort(seen["auc_draws"].values)
        above = np.searchsorted(draws, implied["auc_draws"].values).mean() / len(draws)
        if not tail < above < 1 - tail and abs(implied["auc"] - seen["auc"]) > _LEAST_AUC_GAP:
            found.append(
                f"For {named(label)}, the implied AUC of {quantity(implied, 'auc')} conflicts with "
                f"{quantity(seen, 'auc')} on the rows. Trust the rows: the model does not describe "
                "them."
            )
    check = results.check
    if check is not None and not check["fits"]:
        found.append(f"{check.attrs['finding']} The implied AUC may mislead.")
    return found
