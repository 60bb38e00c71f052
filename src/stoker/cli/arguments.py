"""The options and argument parsers that several commands share."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated

import msgspec
from cyclopts import Parameter

from stoker.app import Stoker
from stoker.client.job import Call, Job
from stoker.client.remote import bind_json, suggest_job_names
from stoker.errors import ArgumentError, ConfigurationError

UrlOption = Annotated[str | None, Parameter(help="The database. Default: $STOKER_URL, else sqlite:///stoker.db.")]
JsonOption = Annotated[bool, Parameter(name="--json", help="Print JSON.")]
HostNamesOption = Annotated[
    Sequence[str], Parameter(name="--host-name", help="A name that the dashboard is reached by. Others are refused.")
]


def parse_instant(text: str, option: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise ConfigurationError(f'{option} "{text}" is not an instant. Write it as 2030-01-31T09:00+01:00.') from None


def parse_call(app: Stoker, job_name: str, arguments: Sequence[str]) -> Call[object]:
    """Bind a job of `app` to command-line arguments, each of which is `name=value` or a JSON object."""
    definitions = app.context.registry.definitions
    definition = definitions.get(job_name)
    if definition is None:
        suggestions = suggest_job_names(job_name, sorted(definitions))
        raise ConfigurationError(f'the application has no job "{job_name}". It has: {suggestions}.')
    codec = definition.arguments
    json_values: dict[str, bytes] = {}
    for argument in arguments:
        name, separator, value = argument.partition("=")
        try:
            if argument.lstrip().startswith("{"):
                members = msgspec.json.decode(argument, type=dict[str, msgspec.Raw])
                json_values |= {key: bytes(raw_value) for key, raw_value in members.items()}
            elif name in json_values:
                raise ArgumentError(f'job "{job_name}": "{name}" is given twice. Give it once.')
            elif not separator:
                raise ArgumentError(f'job "{job_name}": "{argument}" has no name. Write each argument as name=value.')
            elif codec.accepts_json(name, value.encode()):
                json_values[name] = value.encode()
            else:  # The value is not JSON of the parameter's type, so it is read as a string.
                json_values[name] = msgspec.json.encode(value)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise ArgumentError(f'job "{job_name}": the arguments cannot be read: {error}.') from None
    return bind_json(Job(definition, app.context), json_values)
