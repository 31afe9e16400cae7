"""The `situations` stage: obtain the study's rules, and the situations that the LLM will label."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from llmens.envs.config import EnvInfo
from llmens.envs.make import env_info
from llmens.experience.parquet import write_table
from llmens.llm.client import Llm
from llmens.rules.situation import Situation
from llmens.situations.generate import generate_situations, write_rules
from llmens.situations.label_sheet import shipped_labels
from llmens.situations.labellers.rules import RulesLabeller, read_rules, shipped_rules
from llmens.situations.situation_file import read_situations
from llmens.stages.stage_run import StageRun
from llmens.workspace.llm_access import open_llm
from llmens.workspace.plans import SituationsPlan

logger = logging.getLogger(__name__)

RULES_FILE = "rules.safetensors"


def build(plan: SituationsPlan, run: StageRun) -> None:
    workspace, staging_dir, device = run.workspace, run.staging_dir, run.device
    env = env_info(plan.env)
    rows = []
    access = open_llm(plan.llm, workspace, plan.study, "situations", staging_dir, device) if plan.llm else nullcontext()
    with access as llm:
        if llm:
            llm.check(vision=plan.situations is not None)  # cached by now; asking again exports it for a fresh clone
        rules = None
        if plan.rules:
            rules, source = _rules(plan, workspace.root, env, llm)
            rules.save(staging_dir / RULES_FILE)
            rows += situation_rows(plan.study, "rules", rules.situations, source)
        if plan.situations:
            rows += situation_rows(plan.study, "llm", *_situations(plan, workspace.root, env, llm, rules))
    for row in rows:
        logger.info("Situation of `%s`: %s. %s", row["labeller"], row["name"], row["description"])
    write_table(staging_dir, "situations", rows)


def situation_rows(study: str, labeller: str, situations: Sequence[Situation], source: str) -> list[dict[str, object]]:
    return [
        {"study": study, "labeller": labeller, "situation": index, **situation.model_dump(), "source": source}
        for index, situation in enumerate(situations)
    ]


def _rules(plan: SituationsPlan, root: Path, env: EnvInfo, llm: Llm | None) -> tuple[RulesLabeller, str]:
    if plan.rules == "llm":
        assert llm and plan.description
        return write_rules(llm, env, plan.description), f"rules written by {llm.settings.model_name}"
    if plan.rules == "shipped" and (rules := shipped_rules(env)):
        return rules, "rules shipped with llmens"
    return read_rules(root / str(plan.rules), env, plan.variables), f"rules from {plan.rules}"


def _situations(
    plan: SituationsPlan, root: Path, env: EnvInfo, llm: Llm | None, rules: RulesLabeller | None
) -> tuple[list[Situation], str]:
    match plan.situations:
        case "llm":
            assert llm and plan.description
            return generate_situations(llm, env.name, plan.description), f"proposed by {llm.settings.model_name}"
        case "shipped":
            return shipped_labels(env.name).situations, "shipped with llmens"
        case "rules":
            assert rules
            return rules.situations, "those of the rules"
    return read_situations(root / str(plan.situations)), f"from {plan.situations}"
