"""The Jinja environment of the dashboard, with the filters and globals that its templates use."""

import json
from collections.abc import Mapping
from datetime import datetime
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from stoker.admin import display
from stoker.formatting import escape_control_characters, format_duration
from stoker.jobs.states import STATES


def render_template(template_name: str, variables: Mapping[str, object]) -> str:
    return _environment.get_template(template_name).render(variables)


def build_url(page_path: str, /, **query: object) -> str:
    """Return the relative URL of a page, omitting `query` parameters that are None or empty.

    All pages are at the same path depth, so relative URLs work under any prefix, including one that a proxy adds.
    """
    query_string = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return f"./{page_path}?{query_string}" if query_string else f"./{page_path}"


def _format_datetime(timestamp: datetime) -> str:
    return f"{timestamp:%a %Y-%m-%d %H:%M:%S} {timestamp.tzname()}"


def _format_json(value: object, indent: int | None = None) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False)


def _finalize_value(value: object) -> object:
    """Render None as an empty string, and escape the control characters in text."""
    if value is None:
        return ""
    # The exact type check excludes `Markup`, a subclass of `str` that must keep its type to avoid being escaped again.
    if type(value) is str:
        return escape_control_characters(value)
    return value


_environment = Environment(
    loader=PackageLoader("stoker.web"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_finalize_value,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.globals |= {"build_url": build_url, "STATES": STATES}
_environment.filters |= {
    "format_count": display.format_count,
    "format_datetime": _format_datetime,
    "format_duration": format_duration,
    "format_json": _format_json,
    "format_progress": display.format_progress,
    "format_relative_time": display.format_relative_time,
    "format_sentence": display.format_sentence,
    "get_display_time": display.get_display_time,
    "summarize_job": display.summarize_job,
    "truncate_text": display.truncate_text,
}
