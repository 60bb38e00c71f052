"""Encodes a call's arguments as a JSON object keyed by parameter name, and decodes them by their annotations."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from inspect import BoundArguments, Parameter, Signature
from typing import Any, NoReturn

import msgspec
from msgspec import UNSET
from msgspec.structs import asdict

from stoker.errors import ArgumentError, ConfigurationError
from stoker.jobs import redaction
from stoker.jobs.compatibility import SignatureMismatch, find_unknown_field, has_record_type, hash_signature
from stoker.jobs.redaction.paths import resolve_path
from stoker.jobs.serialization import MAX_JSON_BYTES, ValueCodec, create_decoder, encode_json, exceeds_max_depth

_NAMED_KINDS = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_VARIADIC_KINDS = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class ArgumentsCodec:
    """Validates, encodes and decodes the arguments of one job.

    Args:
        job_name: The job's name, for error messages and the signature hash.
        signature: The signature of the job's function.
        injected_names: The parameters that `Depends` fills, which are not stored.
        redact_paths: The paths of the job's `redact` option.

    Attributes:
        parameters: For each stored parameter's name, whether the parameter is required.
        secret_paths: `redact_paths`, translated to paths in the stored JSON.
        has_only_named_parameters: Whether every argument can be passed by keyword.
    """

    def __init__(
        self, job_name: str, signature: Signature, injected_names: Collection[str], redact_paths: Sequence[str]
    ) -> None:
        self._job_name = job_name
        self._subject = f'job "{job_name}"'
        self._signature = signature
        self._injected_names = injected_names

        all_parameters = signature.parameters.values()
        stored_parameters = [parameter for parameter in all_parameters if parameter.name not in injected_names]
        redacted_names = {path.partition(".")[0] for path in redact_paths}
        self._codecs = {
            parameter.name: ValueCodec(
                _get_stored_annotation(parameter),
                subject=f'{self._subject}: argument "{parameter.name}"',
                is_secret=parameter.name in redacted_names or redaction.WILDCARD in redacted_names,
            )
            for parameter in stored_parameters
        }
        self._required_names = {parameter.name for parameter in stored_parameters if _is_required(parameter)}
        self._positional_names = [
            parameter.name for parameter in all_parameters if parameter.kind is Parameter.POSITIONAL_OR_KEYWORD
        ]

        self.parameters = {name: name in self._required_names for name in self._codecs}
        self.secret_paths = [json_path for path in redact_paths for json_path in self._resolve_redact_path(path)]
        self.has_only_named_parameters = all(parameter.kind in _NAMED_KINDS for parameter in all_parameters)

        self._struct_type = self._define_struct_type()
        self._decode = create_decoder(self._struct_type).decode
        self._has_optional_parameters = len(self._required_names) < len(stored_parameters)
        self._has_record_types = any(has_record_type(codec.annotation) for codec in self._codecs.values())
        self._can_use_fast_path = (
            self.has_only_named_parameters
            and not redact_paths
            and all(codec.has_reliable_equality for codec in self._codecs.values())
        )

    def dump(self, args: tuple[object, ...], kwargs: dict[str, object]) -> str:
        """Return the JSON to store for a call. Raises `ArgumentError` unless it decodes to equal arguments."""
        if self._can_use_fast_path and len(args) <= len(self._positional_names):
            try:
                call = self._struct_type(**dict(zip(self._positional_names, args, strict=False)), **kwargs)
                encoded = encode_json(call)
                if len(encoded) <= MAX_JSON_BYTES and self._decode(encoded) == call and not exceeds_max_depth(encoded):
                    return encoded.decode()
            except Exception:
                pass
        # Encoding each argument separately is slower, but it identifies the invalid argument, and it accepts the
        # permitted conversions, such as from a tuple to a list.
        try:
            arguments = self._signature.bind_partial(*args, **kwargs).arguments
        except TypeError as error:
            self._raise_binding_error(str(error))
        return self._dump_separately(arguments)

    def dump_json(self, json_by_name: Mapping[str, bytes]) -> str:
        """Return the JSON to store for a call whose arguments are each given as JSON."""
        self._check_names(json_by_name)
        return self._dump_separately({name: self._codecs[name].load(value) for name, value in json_by_name.items()})

    def accepts_json(self, name: str, value_json: bytes) -> bool:
        """Return whether the parameter `name` exists and `value_json` matches its annotation."""
        try:
            self._codecs[name].load(value_json)
        except KeyError, ArgumentError:
            return False
        return True

    def load(self, args_json: str) -> dict[str, Any]:
        """Decode stored arguments. Arguments that the caller omitted are absent from the result.

        Raises:
            SignatureMismatch: The arguments do not match the signature, or decoding would drop a field.
            ArgumentError: `args_json` is not valid JSON.
        """
        try:
            call = self._decode(args_json)
            arguments = asdict(call)
            if self._has_record_types and encode_json(call) != args_json.encode():
                _check_no_field_dropped(args_json, arguments)
        except Exception as error:
            # The redaction marker is not a parameter, so decoding fails until it is removed. Checking only after a
            # failure costs other jobs nothing.
            unmarked_json = redaction.remove_marker(args_json)
            if unmarked_json != args_json:
                return self.load(unmarked_json)
            is_damaged = isinstance(error, msgspec.DecodeError) and not isinstance(error, msgspec.ValidationError)
            raise (ArgumentError if is_damaged else SignatureMismatch)(
                f"{self._subject}: the stored arguments no longer fit its signature: {error}. "
                "Fix the signature, then retry the job."
            ) from None
        if self._has_optional_parameters:
            return {name: value for name, value in arguments.items() if value is not UNSET}
        return arguments

    def load_json_values(self, args_json: str) -> dict[str, object]:
        """Decode stored arguments to JSON types, and add the defaults of omitted arguments."""
        arguments: dict[str, object] = {}
        with suppress(Exception):  # A job with corrupt arguments fails when it runs.
            arguments |= msgspec.json.decode(args_json, type=dict[str, object])
            for name in self._codecs.keys() - arguments.keys() - self._required_names:
                with suppress(Exception):  # A default need not be serializable.
                    arguments[name] = msgspec.json.decode(encode_json(self._signature.parameters[name].default))
        return arguments

    def to_args_and_kwargs(self, arguments: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Split the result of `load` for a call to a function that has `/`, `*args` or `**kwargs`."""
        bound_arguments = BoundArguments(self._signature, arguments)
        bound_arguments.apply_defaults()
        return bound_arguments.args, bound_arguments.kwargs

    def check_required_arguments(self, args_json: str, subject: str) -> None:
        """Raise `ArgumentError` if `args_json` lacks a required argument. `subject` names the schedule that has it."""
        if missing_names := self._required_names.difference(msgspec.json.decode(args_json)):
            raise ArgumentError(
                f'{subject} passes no value for the required argument "{min(missing_names)}". '
                "Give the parameter a default, or use app.schedule(job.bind(...), ...)."
            )

    def compute_signature_hash(self) -> str:
        return hash_signature(self._job_name, self._struct_type)

    def _define_struct_type(self) -> type[msgspec.Struct]:
        """Return a struct with one field for each stored parameter, which validates a whole call at once."""
        # An omitted argument is `UNSET` and is not stored, so the job uses the default in effect when it runs.
        fields = [
            (name, codec.annotation) if name in self._required_names else (name, codec.annotation, UNSET)
            for name, codec in self._codecs.items()
        ]
        return msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)

    def _resolve_redact_path(self, path: str) -> list[str]:
        parameter_name = path.partition(".")[0]
        if parameter_name == redaction.WILDCARD:
            return [path]
        if parameter_name not in self._codecs:
            raise ConfigurationError(
                f"{self._subject}: redact={path!r} is not one of its arguments. Start the path with a parameter's name."
            )
        if json_paths := resolve_path(self._codecs[parameter_name].annotation, path):
            return json_paths
        raise ConfigurationError(
            f'{self._subject}: redact={path!r} matches no field of the argument "{parameter_name}". Correct the path.'
        )

    def _dump_separately(self, arguments: Mapping[str, object]) -> str:
        self._check_names(arguments)
        encoded = encode_json({name: msgspec.Raw(self._codecs[name].dump(value)) for name, value in arguments.items()})
        if len(encoded) > MAX_JSON_BYTES:
            raise ArgumentError(
                f"{self._subject}: the arguments ({', '.join(arguments)}) take {len(encoded):,} bytes, "
                "over the limit of 1 MiB. Store the data elsewhere and pass its key."
            )
        return redaction.add_marker(encoded.decode(), self.secret_paths)

    def _check_names(self, names: Collection[str]) -> None:
        for name in names:
            if name in self._injected_names:
                raise ArgumentError(f'{self._subject}: "{name}" is filled by Depends when the job runs. Omit it.')
            if name not in self._codecs:
                self._raise_binding_error(f"got an unexpected argument {name!r}")
        if missing_names := self._required_names.difference(names):
            self._raise_binding_error(f"missing the argument {min(missing_names)!r}")

    def _raise_binding_error(self, reason: str) -> NoReturn:
        public_names = [name for name in self._codecs if not name.startswith("_") or name in self._required_names]
        raise ArgumentError(f"{self._subject}: {reason}. Parameters: {', '.join(public_names) or 'none'}.") from None


def _check_no_field_dropped(args_json: str, arguments: Mapping[str, object]) -> None:
    """Raise `ValidationError` if a record in `args_json` has a field that the decoded `arguments` lack."""
    stored_arguments = msgspec.json.decode(args_json)
    decoded_values = [arguments[name] for name in stored_arguments]
    if field_name := find_unknown_field(list(stored_arguments.values()), decoded_values):
        raise msgspec.ValidationError(f"Object contains unknown field `{field_name}`")


def _is_required(parameter: Parameter) -> bool:
    return parameter.default is Parameter.empty and parameter.kind not in _VARIADIC_KINDS


def _get_stored_annotation(parameter: Parameter) -> Any:
    """Return the type of the value that is stored for `parameter`: `*args` is a tuple, and `**kwargs` is a dict."""
    annotation: Any = Any if parameter.annotation is Parameter.empty else parameter.annotation
    if parameter.kind is Parameter.VAR_POSITIONAL:
        return tuple[annotation, ...]
    if parameter.kind is Parameter.VAR_KEYWORD:
        return dict[str, annotation]
    return annotation
