"""Results, and their table."""

from dataclasses import asdict, dataclass


@dataclass
class Row:
    """One measurement, beside its peer's if it has one."""

    work: str
    unit: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    #: The goal is met if the peer's figure is at least this many times ours,
    least_ratio: float | None = None
    #: or if ours exceeds the peer's, or zero, by less than this.
    most_excess: float | None = None

    @property
    def ratio(self) -> float | None:
        """How many times the peer's figure is ours."""
        return None if self.theirs is None or not self.ours else self.theirs / self.ours

    @property
    def met(self) -> bool | None:
        """Whether the goal is met, if there is one."""
        if self.least_ratio is not None:
            return (self.theirs or 0) >= self.least_ratio * self.ours
        if self.most_excess is not None:
            return self.ours - (self.theirs or 0) < self.most_excess
        return None

    def as_json(self) -> dict[str, object]:
        """Its fields, with the ratio and the verdict."""
        return asdict(self) | {"ratio": self.ratio, "met": self.met}

    def cells(self) -> list[str]:
        """Its line of the table."""
        goal = ""
        if self.least_ratio is not None:
            goal = f"ratio ≥ {round(self.least_ratio, 2):g}"
        elif self.most_excess is not None:
            goal = f"< {'peer + ' if self.peer else ''}{self.most_excess:g}"
        goal += {True: ", met", False: ", **missed**", None: ""}[self.met]
        ours, theirs, ratio = map(figure, (self.ours, self.theirs, self.ratio))
        return [self.work, self.unit, ours, self.peer, theirs, ratio, goal]


def figure(value: float | None) -> str:
    """About three significant digits."""
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def render(rows: list[Row]) -> str:
    """A Markdown table with aligned columns."""
    lines = [["Work", "Unit", "Ours", "Peer", "Theirs", "Ratio", "Goal"]]
    lines += [row.cells() for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
