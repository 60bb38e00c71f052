"""Computes the overview's bar charts, for an SVG view box that is 100 units high and one unit wide per period."""

import math
from typing import NamedTuple

from stoker.formatting import format_duration
from stoker.store.reporting.activity import ActivityPeriod

_CHART_HEIGHT = 100
_MIN_BAR_HEIGHT = 1.5  # Keeps a small nonzero value visible.
_MIN_COUNT_AXIS_MAX = 5
_COUNT_AXIS_MULTIPLIERS = (1, 2, 5, 10)
_DURATION_AXIS_STEPS_SECONDS = (0.1, 1, 10, 60, 600, 3600, 21600, 86400)


class Series(NamedTuple):
    css_class: str
    legend_label: str
    values: list[float]  # One value per period.


class Bar(NamedTuple):
    css_class: str
    height: float


class Column(NamedTuple):
    """The bars of one period. They overlap, and are listed from back to front."""

    tooltip: str
    bars: list[Bar]


class Chart(NamedTuple):
    title: str
    series: list[Series]
    axis_label: str  # The value at the top of the y-axis.
    columns: list[Column]


def build_charts(periods: list[ActivityPeriod]) -> list[Chart]:
    """Return the throughput, failure and waiting time charts for two or more consecutive `periods`."""
    return [_build_throughput_chart(periods), _build_failure_chart(periods), _build_wait_time_chart(periods)]


def _build_throughput_chart(periods: list[ActivityPeriod]) -> Chart:
    succeeded_count = sum(period.succeeded for period in periods)
    succeeded_series = Series(
        css_class="succeeded",
        legend_label=f"{succeeded_count:,} succeeded",
        values=[period.succeeded for period in periods],
    )
    tooltips = [_format_tooltip(period, f"{period.succeeded:,}") for period in periods]
    axis_max = _compute_count_axis_max(max(succeeded_series.values))
    series = [succeeded_series]
    return Chart(
        title="Throughput",
        series=series,
        axis_label=_format_rate(axis_max, periods),
        columns=_build_columns(series, tooltips, axis_max),
    )


def _build_failure_chart(periods: list[ActivityPeriod]) -> Chart:
    retried_count = sum(period.retried for period in periods)
    failed_count = sum(period.failed for period in periods)
    # The failed bar is drawn over the retried bar, so the retried bar holds the sum and the two appear stacked.
    retried_series = Series(
        css_class="retried",
        legend_label=f"{retried_count:,} retried",
        values=[period.failed + period.retried for period in periods],
    )
    failed_series = Series(
        css_class="failed",
        legend_label=f"{failed_count:,} failed permanently",
        values=[period.failed for period in periods],
    )
    tooltips = [_format_tooltip(period, f"{period.retried:,} retried, {period.failed:,} failed") for period in periods]
    axis_max = _compute_count_axis_max(max(retried_series.values))
    series = [retried_series, failed_series]
    return Chart(
        title="Failures",
        series=series,
        axis_label=_format_rate(axis_max, periods),
        columns=_build_columns(series, tooltips, axis_max),
    )


def _build_wait_time_chart(periods: list[ActivityPeriod]) -> Chart:
    longest_wait_seconds = max(period.longest_wait for period in periods)
    total_wait_seconds = sum(period.mean_wait * period.claimed for period in periods)
    claimed_count = sum(period.claimed for period in periods)
    mean_wait_seconds = total_wait_seconds / max(claimed_count, 1)
    series = [
        Series(
            css_class="longest-wait",
            legend_label=f"{format_duration(longest_wait_seconds)} longest",
            values=[period.longest_wait for period in periods],
        ),
        Series(
            css_class="mean-wait",
            legend_label=f"{format_duration(mean_wait_seconds)} mean",
            values=[period.mean_wait for period in periods],
        ),
    ]
    tooltips = [
        _format_tooltip(
            period, f"{format_duration(period.longest_wait)} longest, {format_duration(period.mean_wait)} mean"
        )
        for period in periods
    ]
    axis_max = _compute_duration_axis_max(longest_wait_seconds)
    return Chart(
        title="Waiting time",
        series=series,
        axis_label=format_duration(axis_max),
        columns=_build_columns(series, tooltips, axis_max),
    )


def _build_columns(all_series: list[Series], tooltips: list[str], axis_max: float) -> list[Column]:
    """Return one column per period, with a bar for each series whose value in that period is not zero."""
    columns = []
    for period_index, tooltip in enumerate(tooltips):
        bars = []
        for series in all_series:
            if value := series.values[period_index]:
                height = max(_CHART_HEIGHT * value / axis_max, _MIN_BAR_HEIGHT)
                bars.append(Bar(css_class=series.css_class, height=height))
        columns.append(Column(tooltip=tooltip, bars=bars))
    return columns


def _format_tooltip(period: ActivityPeriod, text: str) -> str:
    return f"{period.start:%a %H:%M} UTC: {text}"


def _format_rate(count: float, periods: list[ActivityPeriod]) -> str:
    """Format `count` per period, such as "200 a minute" or "200 per 2h"."""
    period_seconds = (periods[1].start - periods[0].start).total_seconds()
    unit = "a minute" if period_seconds == 60 else f"per {format_duration(period_seconds)}"
    return f"{count:,.0f} {unit}"


def _compute_count_axis_max(max_count: float) -> float:
    """Round `max_count` up to 1, 2 or 5 times a power of ten."""
    lower_bound = max(max_count, _MIN_COUNT_AXIS_MAX)
    magnitude = 10.0 ** math.floor(math.log10(lower_bound))
    candidates = (multiplier * magnitude for multiplier in _COUNT_AXIS_MULTIPLIERS)
    return next(candidate for candidate in candidates if candidate >= lower_bound)


def _compute_duration_axis_max(max_seconds: float) -> float:
    """Round `max_seconds` up to the next axis step. A value above the largest step is returned unchanged."""
    return next((step for step in _DURATION_AXIS_STEPS_SECONDS if step >= max_seconds), max_seconds)
