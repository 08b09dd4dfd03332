"""Types of settings, with the ranges that are checked when a run is resolved."""

from typing import Annotated, Literal

from pydantic import Field

Count = Annotated[int, Field(ge=1, le=10_000)]
Steps = Annotated[int, Field(ge=0, le=10_000_000)]
Side = Annotated[int, Field(ge=8, le=1024)]
Share = Annotated[float, Field(ge=0, le=1)]
PositiveShare = Annotated[float, Field(gt=0, le=1)]
Positive = Annotated[float, Field(gt=0, le=1e9)]
NonNegative = Annotated[float, Field(ge=0, le=1e9)]
Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=2048)], ...], Field(min_length=1, max_length=12)]
Ways = Annotated[int, Field(ge=2, le=10_000)]
EpisodeCount = Annotated[int, Field(ge=1, le=1_000_000)]
Joining = Literal["reshots", "copies", "none"]  # what joins groups further, before they are dealt into folds
