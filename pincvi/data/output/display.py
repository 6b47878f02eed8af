"""Tables and findings as plain text."""

import textwrap
from collections.abc import Mapping

import pandas as pd


def plain_table(title: str, table: pd.DataFrame, digits: int) -> str:
    return f"{title}\n{table.to_string(index=False, float_format=f'%.{digits}f', na_rep='')}"


def bullets(findings: Mapping[str, str]) -> str:
    lines = [textwrap.fill(each, 110, initial_indent="- ", subsequent_indent="  ") for each in findings.values()]
    return "\n".join(["Needs attention", *lines]) if lines else "Nothing needs attention."
