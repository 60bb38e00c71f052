"""No redacted value, and no long fragment of one, shows in an error or a result."""

import base64
import json
import pickle
import random
import reprlib
import string
import sys
import textwrap
from urllib.parse import quote, quote_plus, urlencode

import msgspec
import pytest

from stoker.jobs.failure import describe_error
from stoker.jobs.redaction import REDACTED, Secrets, redact_arguments, scrub_text, scrub_value

PRIVATE_KEY = "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQ\r\n\nx7+/\n  Zq=\n-----END KEY-----"
SECRET_VALUES = ["p@s w", "пароль", 'it\'s "a\\b" 100%41 +/é\t😀|z', "tok_4eC39HqLyjWDarjtT1zdp7dc", PRIVATE_KEY]
SECRET_SENTENCE = "Dear Ada, your connection needs authentication from the most recent device"
ENCODERS = {
    "str": str,
    "repr": lambda value: repr(value)[1:-1],
    "ascii": lambda value: ascii(value)[1:-1],
    "json": lambda value: json.dumps(value)[1:-1],
    "repr_of_json": lambda value: repr(json.dumps(value)[1:-1])[1:-1],
    "encode": lambda value: repr(value.encode())[2:-1],
    "quote": quote,
    "quote_all": lambda value: quote(value, safe=""),
    "quote_plus": quote_plus,
    "quote_twice": lambda value: quote(quote(value)),
    "quote_of_json": lambda value: quote_plus(json.dumps(value)[1:-1]),
    "base64": lambda value: base64.b64encode(value.encode()).decode(),
    "base64_url_safe": lambda value: base64.urlsafe_b64encode(value.encode()).decode().rstrip("="),
    "base64_after_prefix": lambda value: base64.b64encode(f"user:{value}".encode()).decode(),
    "quote_of_base64": lambda value: quote_plus(base64.b64encode(f"ada:{value}".encode())),
}


def make_secrets(value):
    _, secrets = redact_arguments(msgspec.json.encode({"secret": value}).decode(), ["secret"])
    return secrets


def count_trace_events(function):
    """Call `function` and return its number of trace events, a cost that is independent of machine speed."""
    event_count = 0

    def count_event(frame, event, argument):
        nonlocal event_count
        event_count += 1
        return count_event

    previous_trace_function = sys.gettrace()
    sys.settrace(count_event)
    try:
        function()
    finally:
        sys.settrace(previous_trace_function)
    return event_count


def generate_random_values():
    """Return values that are dense in characters that the encoders escape."""
    generator = random.Random(1)
    alphabet = string.ascii_letters + string.digits + string.punctuation + " \n\t\0éж中😀" + "\\%" * 3
    values = []
    for _ in range(150):
        characters = generator.choices(alphabet, k=generator.randrange(8, 60))
        values.append(f"J{''.join(characters)}Q")
    return values


@pytest.mark.parametrize("encoding", ENCODERS)
def test_only_encoded_value_is_replaced(encoding):
    for value in SECRET_VALUES:
        text = f"rejected <{ENCODERS[encoding](value)}> by server"

        assert scrub_text(text, make_secrets(value)) == f"rejected <{REDACTED}> by server", value


def test_random_values_are_hidden_in_each_encoding():
    for value in generate_random_values():
        secrets = make_secrets(value)
        for encoding, encode in ENCODERS.items():
            scrubbed = scrub_text(f"<<< {encode(value)} >>>", secrets)

            assert scrubbed == f"<<< {REDACTED} >>>", (value, encoding)


def test_scrubbing_truncated_random_values_is_idempotent():
    generator = random.Random(1)
    for value in generate_random_values():
        secrets = make_secrets(value)
        for encoding, encode in ENCODERS.items():
            truncated = encode(value)[generator.randrange(8) : -generator.randrange(1, 8)]

            scrubbed = scrub_text(truncated, secrets)

            assert scrub_text(scrubbed, secrets) == scrubbed, (value, encoding)


@pytest.mark.parametrize("encode", [repr, quote, base64.b64encode, base64.urlsafe_b64encode])
def test_bytes_are_hidden(encode):
    generator = random.Random(2)
    for _ in range(50):
        data = b"J" + generator.randbytes(30) + b"Q"

        scrubbed = scrub_text(str(encode(data)), make_secrets(data))

        assert scrubbed in (REDACTED, f"b'{REDACTED}'", f'b"{REDACTED}"')


@pytest.mark.parametrize(
    "truncate",
    [
        pytest.param(reprlib.repr, id="reprlib"),
        pytest.param(lambda value: value[:12], id="prefix"),
        pytest.param(lambda value: value[-12:], id="suffix"),
        pytest.param(lambda value: value[101:113], id="middle"),
        pytest.param(lambda value: base64.b64encode(value.encode()).decode()[5:30], id="base64-slice"),
        pytest.param(lambda value: textwrap.fill(value, 40), id="line-wrapped"),
    ],
)
def test_truncated_value_is_hidden(truncate):
    value = "".join(random.Random(3).choices(string.ascii_letters + string.digits, k=400))

    scrubbed = scrub_text(truncate(value), make_secrets(value))

    remaining_characters = set(scrubbed.replace(REDACTED, ""))
    assert remaining_characters <= set("'.\n")


def test_value_truncated_in_int_error_message_is_hidden():
    value = "".join(random.Random(4).choices(string.ascii_letters, k=400))
    with pytest.raises(ValueError, match="invalid literal") as raised:
        int(value)

    failure = describe_error(raised.value, make_secrets(value))

    assert failure.message == f"invalid literal for int() with base 10: '{REDACTED}"
    assert value[:12] not in failure.traceback


@pytest.mark.parametrize("is_in_group", [False, True], ids=["bare", "nested-group"])
@pytest.mark.parametrize("value", [PRIVATE_KEY, "ab1\ncd2\nef3"], ids=["private-key", "short-lines"])
def test_multi_line_value_is_hidden_in_exception_message_and_notes(value, is_in_group):
    error = ValueError(f"cannot load {value} today")
    error.add_note(f"key was {value} then")
    if is_in_group:
        error = ExceptionGroup("outer", [ExceptionGroup("inner", [error])])

    traceback = describe_error(error, make_secrets(value)).traceback

    assert f"ValueError: cannot load {REDACTED} today\n" in traceback
    assert f"key was {REDACTED} then\n" in traceback


@pytest.mark.parametrize("value", ["nine", "token+123456", "41ab", "pass%2"])
def test_value_that_forms_escape_sequence_with_adjacent_text_is_hidden(value):
    for template in ("C:\\{}", "100%{}", "{}0"):
        assert value not in scrub_text(template.format(value), make_secrets(value))


def test_dict_keys_are_hidden_in_plain_text():
    secrets = make_secrets({"tok-4eC39": 1, "carol": 2})

    assert scrub_text("no scope for tok-4eC39 or carol", secrets) == f"no scope for {REDACTED} or {REDACTED}"


def test_dict_keys_are_hidden_in_formatted_dict():
    balances = {"alice": 1, "carol": 2}
    secrets = make_secrets(balances)

    assert scrub_text(repr(balances), secrets) == f"{{'{REDACTED}': 1, '{REDACTED}': 2}}"
    assert scrub_text(f"/pay?{urlencode(balances)}", secrets) == f"/pay?{REDACTED}=1&{REDACTED}=2"


def test_hidden_dict_keys_stay_distinct_in_result():
    balances = {"alice": 1, "carol": 2}

    assert scrub_value(balances, make_secrets(balances)) == {REDACTED: 1, f"{REDACTED} #2": 2}


def test_field_names_are_not_hidden():
    secrets = make_secrets({"number": "4111111111111111", "expiration_month": 7, "address_line1": None})
    template = "invalid number or expiration_month: Card(number='{}', expiration_month=7)"

    assert scrub_text(template.format("4111111111111111"), secrets) == template.format(REDACTED)


def test_word_shared_with_secret_sentence_is_hidden_only_if_it_is_secret_itself():
    text = "the connection failed: authentication failed (most recent)"
    sentence_secrets = make_secrets(SECRET_SENTENCE)
    sentence_and_word_secrets = make_secrets([SECRET_SENTENCE, "authentication"])

    assert scrub_text(text, sentence_secrets) == text
    assert scrub_text(text, sentence_and_word_secrets) == text.replace("authentication", REDACTED)


def test_prefix_of_secret_sentence_is_hidden():
    assert scrub_text(SECRET_SENTENCE[:40], make_secrets(SECRET_SENTENCE)) == REDACTED


def test_url_path_around_secret_is_not_hidden():
    token = "4eC39HqLyjWDarjtT1zdp7dc"

    assert scrub_text(f"GET /api/v1/{token}/items", make_secrets(token)) == f"GET /api/v1/{REDACTED}/items"


def test_placeholder_is_not_scrubbed_again():
    secrets = make_secrets(["redacted", "dact", f"left{REDACTED}right"])

    scrubbed = scrub_text(f"it was redacted: left{REDACTED}right", secrets)

    assert scrubbed == f"it was {REDACTED}: {REDACTED * 3}"
    assert scrub_text(scrubbed, secrets) == scrubbed


def test_scrubbed_result_keeps_its_structure_and_other_values():
    secrets = make_secrets([4111111111111111, "None", "True", "abc"])
    result = {"card": [4111111111111111, 7, 1.5], "flags": [None, True], "text": "abc 4111111111111111"}

    scrubbed = scrub_value(result, secrets)

    assert scrubbed == {"card": [REDACTED, 7, 1.5], "flags": [None, True], "text": f"abc {REDACTED}"}


def test_empty_secrets_are_falsy():
    _, unredacted_job_secrets = redact_arguments('{"user":"ada-visible"}', [])

    assert not Secrets()
    assert not Secrets.union([Secrets(), unredacted_job_secrets])


def test_union_combines_secrets_without_changing_operands():
    first = make_secrets("first-secret")
    second = make_secrets("second-secret")
    text = "first-secret, second-secret"

    assert scrub_text(text, first | second) == f"{REDACTED}, {REDACTED}"
    assert scrub_text(text, Secrets.union(iter([first, Secrets(), second]))) == f"{REDACTED}, {REDACTED}"
    assert scrub_text(text, first) == f"{REDACTED}, second-secret"


def test_secrets_can_be_pickled_after_use():
    secrets = make_secrets("first-secret")
    text = "first-secret, second-secret"
    scrub_text(text, secrets)

    unpickled = pickle.loads(pickle.dumps(secrets))

    assert scrub_text(text, unpickled) == f"{REDACTED}, second-secret"


def test_repr_of_secrets_omits_values():
    assert "first-secret" not in repr(make_secrets("first-secret"))


def test_cost_is_linear_in_number_of_secrets_and_texts():
    def measure_cost(count):
        addresses = [f"user{index}@example.com" for index in range(count)]
        result = [f"message-{index:08}" for index in range(count)]
        return count_trace_events(lambda: scrub_value(result, make_secrets(addresses)))

    measure_cost(1)  # Imports the index module, so that the import is not measured.

    assert measure_cost(1000) < 13 * measure_cost(100)
