"""Keeps the schema-driven test quick, and its node able to serve."""

from typing import Any

import schemathesis


@schemathesis.hook
def before_call(_context: schemathesis.HookContext, case: schemathesis.Case[Any], _kwargs: dict[str, Any]) -> None:
    if not isinstance(case.body, dict):
        return
    if case.path.endswith("/receive") and case.body.get("wait") in (None, "30s"):
        case.body["wait"] = "0s"
    # A low watermark would rightly have every later send refused.
    case.body.pop("disk-watermark", None)
