"""The columns of every Parquet table that we store. `docs/sql.md` says what they mean."""

import pyarrow as pa

_TEXT, _INT, _FLOAT = pa.string(), pa.int64(), pa.float64()
_EPISODE = {"study": _TEXT, "repeat": _INT, "phase": _TEXT, "method": _TEXT, "episode": _INT}

_COLUMNS = {
    "steps": {**_EPISODE, "step": _INT, "agent": _TEXT, "action": _INT, "reward": _FLOAT},
    "episodes": {**_EPISODE, "seed": _INT, "score": _FLOAT, "steps": _INT, "truncated": pa.bool_()},
    "moments": {**_EPISODE, "step": _INT, "frame": _TEXT, "png": pa.binary(), "state": pa.list_(_FLOAT)},
    "labels": {
        **_EPISODE,
        "step": _INT,
        "labeller": _TEXT,
        "frame": _TEXT,
        "situation": _INT,
        "confidence": _FLOAT,
        "reason": _TEXT,
        "status": _TEXT,
    },
    "situations": {
        "study": _TEXT,
        "labeller": _TEXT,
        "situation": _INT,
        "name": _TEXT,
        "description": _TEXT,
        "source": _TEXT,
    },
    "llm_calls": {
        "study": _TEXT,
        "stage": _TEXT,
        "model": _TEXT,
        "status": _TEXT,
        "cached": pa.bool_(),
        "prompt_tokens": _INT,
        "completion_tokens": _INT,
        "cost_usd": _FLOAT,
        "seconds": _FLOAT,
        "key": _TEXT,
        "reply": _TEXT,
    },
    "learning_curves": {"study": _TEXT, "repeat": _INT, "agent": _TEXT, "step": _INT, "score": _FLOAT},
    "reward_distribution": {
        "study": _TEXT,
        "repeat": _INT,
        "labeller": _TEXT,
        "agent": _TEXT,
        "situation": _INT,
        "mean": _FLOAT,
        "std": _FLOAT,
        "steps": _INT,
        "segments": _INT,
    },
    "results": {
        "study": _TEXT,
        "env": _TEXT,
        "method": _TEXT,
        "n": _INT,
        "mean": _FLOAT,
        "std": _FLOAT,
        "ci_low": _FLOAT,
        "ci_high": _FLOAT,
        "gain": _FLOAT,
        "gain_low": _FLOAT,
        "gain_high": _FLOAT,
        "verdict": _TEXT,
        "episodes_to_settle": _INT,
    },
}

SCHEMAS = {table: pa.schema(columns) for table, columns in _COLUMNS.items()}
