"""What a report's figures come to, in a few plain sentences."""

from collections.abc import Sequence

from metaderm.leaderboard.boards import marked_differences
from metaderm.leaderboard.collect import by_division, grouped
from metaderm.leaderboard.overall import Method, Overall
from metaderm.leaderboard.paper import dataset_title
from metaderm.results.exhibits import Value
from metaderm.results.study import Study
from metaderm.scoring.paired import LEVEL
from metaderm.scoring.value import value_text
from metaderm.text import and_list, counted

MAX_NAMED = 3
MAX_DIVISIONS = 2  # more sentences would push the ranking off a phone's first screen


def _name(method: Method) -> str:
    return f"“{method.entry.short}”"


def _percent(figure: Value) -> str:
    return f"{value_text(figure)}%"


def _bare(figure: Value) -> str:
    return f"{figure.value:.1%}"


def _leader(overall: Overall, division: str, methods: Sequence[Method]) -> str:
    leader, *others = methods
    accuracy = _percent(overall.accuracy(leader))
    if not others:
        return f"{_name(leader)} has a mean accuracy of {accuracy}."
    gaps = marked_differences({_name(other): overall.minus(leader, other) for other in others})
    close = [name for name, gap in gaps.items() if not gap.mark]
    sentence = f"{_name(leader)} leads the division “{division}”, with a mean accuracy of {accuracy}."
    if not close:
        return f"{sentence} Its lead over every other method there is more than chance explains."
    named = and_list(close) if len(close) <= MAX_NAMED else counted(len(close), "other method")
    return f"{sentence} These tasks cannot tell it from {named}."


def _over_the_floor(overall: Overall, leader: Method, floor: Method) -> str:
    gap, p = overall.minus(leader, floor)
    size = value_text(Value.within(abs(gap.value), (gap.high or 0) - gap.value))
    sentence = (
        f"The best floor, {_name(floor)}, scores {_bare(overall.accuracy(floor))} with no real learning. "
        f"{_name(leader)} is {size} points {'above' if gap.value > 0 else 'below'} it"
    )
    return sentence + ("." if p < LEVEL else ", which could be chance.")


def _unranked_leaders(overall: Overall) -> list[str]:
    """Methods that have no mean, but are the most accurate on a dataset."""
    sentences = []
    for dataset, tasks in overall.datasets.items():
        scored = [
            (overall.accuracy(method, tasks), method) for method in overall.methods if method.ran(tasks)
        ]
        accuracy, best = max(scored, key=lambda pair: pair[0].value)
        if not best.ran(overall.tasks):
            sentences.append(
                f"On {dataset_title(dataset)}, {_name(best)} is the most accurate of all, with "
                f"{_percent(accuracy)}. It has not run every task, so it has no mean."
            )
    return sentences


def ranking_findings(overall: Overall) -> list[str]:
    divisions = by_division(overall.complete, lambda method: method.first.division)
    floors = divisions.pop("floor", [])
    largest = sorted(divisions, key=lambda division: -len(divisions[division]))[:MAX_DIVISIONS]
    sentences = [_leader(overall, division, divisions[division]) for division in largest]
    if floors and divisions:
        leader = next(method for method in overall.complete if not method.first.is_floor)
        sentences.append(_over_the_floor(overall, leader, floors[0]))
    return sentences + _unranked_leaders(overall)


def lowest_accuracy(study: Study) -> list[str]:
    """For whom the audited model does worst, by the first attribute that the study breaks it down by."""
    names = [
        name.split("/", 2) for name in study.values if name.startswith("accuracy/") and name.count("/") > 1
    ]
    for attribute, members in grouped(names, lambda name: name[1]).items():
        bins = {name[2]: study.values["/".join(name)] for name in members}
        if len(bins) > 1:
            worst, best = (pick(bins, key=lambda name: bins[name].value) for pick in (min, max))
            p = study.values.get(f"gap_p/{attribute}")
            return [
                f"In an audit on {dataset_title(study.dataset)}, accuracy is lowest where {attribute} is "
                f"{worst}: {_bare(bins[worst])}, against {_bare(bins[best])} where it is {best}."
                + " A test over all its values cannot rule out chance."
                * bool(p and p.value > LEVEL)
            ]
    return []
