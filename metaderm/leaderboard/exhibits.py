"""What a leaderboard's tables and charts say beyond those that a study stores."""

from metaderm.results.exhibits import Chart, HeatMap, Series, Table, Value


class Best(Value):
    """The best figure of its column and division, which is set in bold."""


class PaperTable(Table):
    headings: list[tuple[str, str]] = []  # for each column, what it shares with its neighbours and the rest
    name_notes: list[str] = []  # those of its notes that explain the methods' names
    floating: bool = False  # whether LaTeX numbers it, with its title as the caption
    label: str = ""  # for LaTeX's \ref


class MethodSeries(Series):
    colour: str
    dashed: bool = False


class NotedChart(Chart):
    marks: list[float] = []  # places on the x axis that the notes speak of
    notes: list[str] = []


class NotedHeatMap(HeatMap):
    notes: list[str] = []
