"""An audit for the terminal."""

import pandas as pd

from llmens.situations.audit_result import Audit


def audit_text(audit: Audit) -> str:
    names = [*audit.situations, "(unlabelled)"]
    lines = [f"{audit.labeller}: {audit.source}", f"Shares of {audit.frames:,} moments:"]
    lines += [f"  {share:6.1%}  {name}" for name, share in zip(names, [*audit.shares, audit.unlabelled], strict=True)]
    if audit.self_agreement is not None:
        lines.append(f"With the options reordered, {audit.self_agreement:.0%} of frames keep their label.")
    if audit.agreement:
        confusion = pd.DataFrame(audit.agreement.confusion, index=audit.situations, columns=names)
        lines += ["Reference (rows) against this labeller (columns):", confusion.to_string()]
    return "\n".join([*lines, f"Verdict: {audit.verdict}. {audit.summary}"])
