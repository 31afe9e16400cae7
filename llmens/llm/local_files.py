"""Finding a local model's files, without importing the libraries that run it."""

import json
from importlib.util import find_spec
from pathlib import Path

from llmens.core.errors import UserError

_INSTALL = 'Install the extra `local`: in the llmens checkout, run `pip install ".[local]"`.'


def check_local_model(model: str) -> None:
    """Reads `config.json` and no weights."""
    if find_spec("transformers") is None:
        raise UserError(f"llm.backend: `local` needs the package transformers. {_INSTALL} Or set `backend: openai`.")
    try:
        config = json.loads(_config_path(model).read_bytes())
    except (OSError, ValueError) as error:
        raise cannot_load(model, error) from None
    if not isinstance(config, dict) or "vision_config" not in config:
        raise UserError(f'llm.model: "{model}" takes no images. Choose a vision model, or leave llm.model out.')
    # A model that also takes videos, as Qwen's do, cannot be loaded without torchvision.
    if ("video_token_id" in config or config.get("model_type") == "smolvlm") and find_spec("torchvision") is None:
        raise UserError(f'llm.model: "{model}" needs the package torchvision. {_INSTALL}')


def cannot_load(model: str, error: Exception) -> UserError:
    cause = " ".join(str(error).split())[:300]
    if isinstance(error, ImportError) or "torchvision" in str(error).casefold():
        return UserError(
            f'llm.model: "{model}" needs a package that is missing or broken ({cause}). {_INSTALL} '
            "torchvision must come from the same package index as torch."
        )
    return UserError(
        f'llm.model: cannot load "{model}" ({cause}). Give a folder or a Hugging Face name, check the connection '
        "if it is not downloaded yet, or set `backend: openai` if it is a server's model."
    )


def _config_path(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model) / "config.json"
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    downloaded = try_to_load_from_cache(model, "config.json")
    return Path(downloaded if isinstance(downloaded, str) else hf_hub_download(model, "config.json"))
