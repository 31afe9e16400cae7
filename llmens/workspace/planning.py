"""Check a study against its environment and files, and work out the plan of each stage."""

import math
from contextlib import nullcontext, suppress
from pathlib import Path

from llmens.agents.agent import FileMember, FunctionMember
from llmens.core.errors import UserError, error_prefix
from llmens.envs.config import EnvInfo
from llmens.envs.make import default_max_steps, env_info, interface_difference
from llmens.importers.sources import find_files, member_files
from llmens.methods.settings import EvaluateSettings, Evaluation
from llmens.rules.formula import Variable
from llmens.rules.rule_set import RuleSet
from llmens.situations.rules_file import read_controller
from llmens.training.feasibility import check_trainable
from llmens.training.settings import TrainedMember
from llmens.workspace import plans
from llmens.workspace.episode_counts import EpisodeCounts
from llmens.workspace.label_planning import check_acting_members, plan_labelling, revises_rules, study_variables
from llmens.workspace.members import Member
from llmens.workspace.params import Study
from llmens.workspace.user_files import argument_files, env_files, file_hashes, function_files

_SCREENED_EPISODES = 6  # for each checkpoint, on average
_MOST_SCREENED = 50  # more checkpoints share the episodes of so many


def plan_study(root: Path, study: Study, working_folder: Path | None = None) -> plans.StudyPlan:
    """Paths in the environment's arguments start at `working_folder` if there is one, and all others at `root`."""
    settings, working_folder = study.settings, working_folder or root
    with study.error_context("env"):
        env = env_info(study.env)
    with study.error_context("test_env"):
        test_env_source = _check_test_env(root, study, env, working_folder)
    variables = study_variables(study, env)
    with study.error_context("pool"):
        controllers, members = _controllers(root, study, env, variables)
        _check_training_envs(study, env)
        files = env_files(working_folder, study.env)
        for member in _specialists(study):
            files += argument_files(working_folder, member.training_env(study.env))
        env_source = file_hashes(root, files)
        pool_inputs = _check_members(root, study, env) | env_source | test_env_source
    with study.error_context("evaluate.combiners"):
        combiners = [path for one in settings.evaluate.combiners.values() for path in function_files(one)]
    evaluate, sample = settings.evaluate, settings.sample
    if "max_steps" not in evaluate.model_fields_set:
        evaluate = evaluate.model_copy(update={"max_steps": max(map(default_max_steps, study.envs))})
    known = {
        **dict(settings),
        "evaluate": evaluate,
        "study": study.name,
        "env": study.env,
        "env_source": list(env_source.values()),
        "test_env": study.test_env,
        "test_env_source": list(test_env_source.values()),
        "objective": study.objective,
        "members": members,
        "controllers": controllers,
        "has_controller": bool(controllers),
    }
    known["needs"] = _needs(study, env, Evaluation(**{key: known[key] for key in Evaluation.model_fields}))

    def plan_for(kind: type[plans.AnyPlan], **own: object) -> plans.AnyPlan:
        return kind.model_validate({key: known[key] for key in kind.model_fields if key in known} | own)

    sampling = plan_for(
        plans.SamplePlan,
        inputs=pool_inputs,
        episodes=sample.episodes,
        max_steps=sample.max_steps or evaluate.max_steps,
        epsilon=evaluate.epsilon if sample.epsilon is None else sample.epsilon,
    )
    labelling = plan_labelling(root, study, env, sampling)
    known |= {"description": labelling.label.description, "labellers": labelling.label.labellers}
    known["has_controller"] = bool(controllers) or labelling.has_controller
    return plans.StudyPlan(
        train=plan_for(plans.TrainPlan, inputs=pool_inputs, screen=_screening(study, evaluate)),
        situations=labelling.situations,
        sample=sampling,
        label=labelling.label,
        aggregate=plan_for(plans.AggregatePlan),
        evaluate=plan_for(
            plans.EvaluatePlan, inputs=pool_inputs | file_hashes(root, combiners), llm=labelling.llm_at_play
        ),
        report=plan_for(plans.ReportPlan, max_steps=evaluate.max_steps),
    )


def check_memory(study: Study, workers: int) -> None:
    """Refuse a pool whose training would not fit in this machine's memory."""
    trained, env = [one for one in study.members if isinstance(one, TrainedMember)], env_info(study.env)
    with study.error_context("pool"):
        for member in trained:
            check_trainable(member.settings, env, min(workers, study.settings.repeats * len(trained)))


def _controllers(
    root: Path, study: Study, env: EnvInfo, variables: list[Variable]
) -> tuple[dict[str, RuleSet], list[Member]]:
    """Read the pool's controllers. Return also the members, which those that let others act are not."""
    files = {one.name: one for one in study.members if isinstance(one, FileMember) and one.is_controller}
    controllers = {}
    for name, one in files.items():
        with suppress(UserError) if one.optional else nullcontext():  # `train` leaves it out, and says why
            controllers[name] = read_controller(find_files(one, root).agent, env, variables)
    members = [one for one in study.members if one.name not in controllers or not controllers[one.name].members]
    for name, controller in controllers.items():
        check_acting_members(controller, files[name].file, [member.name for member in members])
    return controllers, members


def _screening(study: Study, evaluate: EvaluateSettings) -> plans.ScreenSettings | None:
    """Return how a pool of many checkpoints is screened. A study of subsets needs the whole pool."""
    size = sum(isinstance(one, FileMember) and one.screen for one in study.members)
    if size <= plans.SURVIVORS or study.settings.subsets:
        return None
    each = evaluate.validate_episodes / 2 if evaluate.validate_episodes else _SCREENED_EPISODES
    episodes = math.ceil(each * min(size, _MOST_SCREENED))
    return plans.ScreenSettings(episodes=episodes, max_steps=evaluate.max_steps, epsilon=evaluate.epsilon)


def _needs(study: Study, env: EnvInfo, evaluation: Evaluation) -> plans.Needs:
    if study.settings.budget is None:
        return plans.Needs()
    is_asked_for = study.settings.rules == "llm" and revises_rules(study.settings, env)
    counts, revision = EpisodeCounts(evaluation), plans.fewest_round_episodes(study.settings.revision) * is_asked_for
    episodes = len(study.envs) * counts.fewest_episodes + counts.search_episodes + revision
    return plans.Needs(episodes=episodes, steps=counts.learning_steps)


def _specialists(study: Study) -> list[TrainedMember]:
    return [one for one in study.members if isinstance(one, TrainedMember) and one.env_kwargs is not None]


def _check_training_envs(study: Study, env: EnvInfo) -> None:
    """Refuse a member whose own `env_kwargs` make an environment that is played otherwise than the study's."""
    for member in _specialists(study):
        with error_prefix(f"the env_kwargs of {member.name}"):
            own = env_info(member.training_env(study.env))
        if difference := interface_difference(own.model_copy(update={"renders": env.renders}), env):
            raise UserError(
                f"the environment in which {member.name} trains and that of the study differ in {difference}, so it "
                "could not play here. Take the argument that changes this out of the member's env_kwargs."
            )


def _check_test_env(root: Path, study: Study, env: EnvInfo, working_folder: Path) -> dict[str, str]:
    """Refuse a test environment that is played otherwise than the study's. Return the hashes of its files."""
    if not (config := study.test_env):
        return {}
    if difference := interface_difference(env_info(config), env):
        raise UserError(f"it differs from `env` in {difference}, and one policy must play both. Give them the same.")
    return file_hashes(root, env_files(working_folder, config))


def _check_members(root: Path, study: Study, env: EnvInfo) -> dict[str, str]:
    files: list[Path] = []
    for member in study.members:
        match member:
            case TrainedMember():
                check_trainable(member.settings, env, at_once=0)  # memory is left to `check_memory`
            case FileMember():
                files += member_files(member, root)
                files += [path for reference in member.references for path in function_files(reference)]
            case FunctionMember():
                files += function_files(member.function)
    return file_hashes(root, files)
