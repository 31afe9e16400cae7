"""A language model writes controllers from evidence of the task and the members, and revises them from their play."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pydantic import ValidationError

from llmens.llm.client import MAX_ATTEMPTS, Llm, NoUsableReplyError
from llmens.situations.proposals import Evidence, Outcome, Proposal, Reply, as_rule_set, one_line
from llmens.situations.revision_prompt import revision_prompt

logger = logging.getLogger(__name__)

MAX_REQUESTS = 5
"""Of all rounds, with their retries. The check of the model before a run makes six."""
_CARRIED_OVER = 2  # the best of the earlier rounds, which race again
_LIMIT_FACTOR = 30  # a reply may have this many times llm.max_tokens


class Revision(NamedTuple):
    proposals: list[Proposal]
    """The tree, if there is one, and then every controller that the model wrote."""
    prompts: list[str]
    rankings: list[list[Proposal]]
    """The usable controllers after each round, the best first."""
    requests: int
    notices: list[str]


Race = Callable[[Sequence[Proposal]], tuple[list[Proposal], Outcome]]
"""Race proposals and the best member, and fill in their outcomes. Return them, the best first, and the member's."""


def revise_rules(llm: Llm, evidence: Evidence, race: Race, rounds: int) -> Revision:
    """Ask for controllers once a round, and show the model the results of all earlier rounds."""
    proposals = [Proposal(0, 1, "A decision tree.", evidence.tree)] if evidence.tree else []
    for tree in proposals:
        tree.estimate_advantages(evidence.trials)
    (_, alone), ranking, earlier = race([]), list[Proposal](), len(llm.calls)
    prompts, rankings, notices, requests = list[str](), list[list[Proposal]](), list[str](), 0
    for number in range(1, rounds + 1):
        if requests >= MAX_REQUESTS:
            notices.append(f"The model's unusable replies took the calls of round {number}, so that was left out.")
            break
        prompts.append(revision_prompt(evidence, proposals, ranking, alone, number, rounds))
        try:
            new = _ask(llm, prompts[-1], evidence, number, min(MAX_ATTEMPTS, MAX_REQUESTS - requests))
        except NoUsableReplyError:
            if not ranking:
                raise
            notices.append(f"The model gave no usable rules in round {number}, so its earlier rounds' best are used.")
            break
        finally:
            requests = len({call["key"] for call in llm.calls[earlier:]})
        raced, alone = race([*ranking[:_CARRIED_OVER], *(one for one in new if one.rules)])
        proposals, ranking = proposals + new, raced + ranking[_CARRIED_OVER:]
        rankings.append(ranking)
        logger.info("After round %d, the model's best controller is: %s", number, ranking[0].idea)
    return Revision(proposals, prompts, rankings, requests, notices)


def _ask(llm: Llm, prompt: str, evidence: Evidence, number: int, attempts: int) -> list[Proposal]:
    """Return the controllers of one reply. Only a reply without any usable one is asked for again."""
    proposals: list[Proposal] = []

    def check(reply: Reply) -> None:
        proposals.clear()
        for place, written in enumerate(reply.controllers, start=1):
            proposals.append(proposal := Proposal(number, place, one_line(written.idea)))
            try:
                proposal.rules = as_rule_set(written, evidence)
                proposal.estimate_advantages(evidence.trials)
            except ValidationError as error:  # its own text holds pydantic's version, which would enter the next key
                proposal.problem = "; ".join(one["msg"].removeprefix("Value error, ") for one in error.errors())
            except ValueError as error:
                proposal.problem = one_line(str(error))
        if all(one.problem for one in proposals):
            raise ValueError(" ".join(f"Controller {one.number}: {one.problem}" for one in proposals))

    llm.generate(prompt, Reply, check, _LIMIT_FACTOR, attempts)
    return proposals
