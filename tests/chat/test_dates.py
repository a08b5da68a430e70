"""A template that asks for the time gets the day, or the day that it is told."""

from datetime import date

import pytest

from samebit.server.chat.errors import RequestError
from tests.chat.conversations import HELLO

DATED = "{% macro now() %}{{ strftime_now('%Y-%m-%d %H:%M:%S.%f') }}{% endmacro %}{{ now() }}"


def test_the_time_of_day_is_always_midnight(script):
    before = date.today()
    prompt = script(template=DATED).prompt(messages=HELLO)
    assert prompt in {f"{day} 00:00:00.000000" for day in (before, date.today())}


def test_the_server_or_the_request_may_pin_the_day(script):
    front = script(template=DATED, template_kwargs={"template_date": "2030-05-01"})
    assert front.prompt(messages=HELLO).startswith("2030-05-01")
    assert front.prompt(messages=HELLO, chat_template_kwargs={"template_date": "1999-12-31"})[:4] == "1999"
    with pytest.raises(RequestError, match="template_date must be a date"):
        front.prompt(messages=HELLO, chat_template_kwargs={"template_date": "May Day"})
