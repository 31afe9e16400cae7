"""Whether an agent can play an environment, found out before any play."""

from llmens.agents.agent import Traits
from llmens.envs.spec import EnvInfo
from llmens.errors import UserError

_VIEWS = {"vector": ("raw", "vector"), "image": ("raw", "image", "grey"), "atari": ("raw", "image", "grey", "vector")}


def check_fit(name: str, traits: Traits, env: EnvInfo) -> list[str]:
    """Refuse an agent that cannot play `env`. Return notices of differences that may only cost it some score."""
    cure = "Use the environment that it was trained on, with the same env_kwargs."
    if traits.actions not in (None, env.actions):
        raise UserError(f"{name} chooses among {traits.actions} actions, but {env.name} has {env.actions}. {cure}")
    shown = traits.view.shape(env) if traits.view.kind in _VIEWS[env.kind] else None
    if shown is None or traits.input_shape not in (None, shown):
        wanted = f"observations of shape {traits.input_shape}" if traits.input_shape else f"{traits.view.kind} input"
        raise UserError(f"{name} takes {wanted}, but {env.name} gives shape {env.shape}. {cure}")
    if env.frame_skip is not None and traits.frame_skip not in (None, env.frame_skip):
        raise UserError(
            f"{name} was trained with a frame skip of {traits.frame_skip}, but this {env.name} has {env.frame_skip}. "
            f'Use "ALE/{env.name}-v5" with env_kwargs: {{frameskip: {traits.frame_skip}}}.'
        )
    if env.sticky is not None and traits.sticky not in (None, env.sticky):
        return [
            f"{name} was trained with sticky actions at {traits.sticky:g} and plays with {env.sticky:g}, so its score "
            f"may differ from a published one. To match it, set env_kwargs: "
            f"{{repeat_action_probability: {traits.sticky:.2f}}}."
        ]
    return []
