"""Prints what transformers makes of each line of cases.txt, or null for an error. The argument has the variables."""

import datetime
import json
import sys
from pathlib import Path
from unittest import mock

from transformers.utils import chat_template_utils


def render(source: str) -> str | None:
    try:
        return chat_template_utils._compile_jinja_template(source).render(json.loads(sys.argv[1]))
    except Exception:
        return None


with mock.patch.object(chat_template_utils, "datetime", mock.Mock(now=lambda: datetime.datetime(2025, 3, 7))):
    for line in (Path(__file__).parent / "cases.txt").read_text(encoding="utf-8").rstrip("\n").split("\n"):
        print(json.dumps(render(line.replace("⏎", "\n"))))
