"""Making a study's labellers from its sampled moments."""

import zlib
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from llmens.config.plans import LabelPlan
from llmens.envs.config import EnvInfo
from llmens.llm.client import Llm
from llmens.logs.snapshots import draw_frames
from llmens.situations.audit import Agreement
from llmens.situations.label_sheet import LabelledFrames, read_sheet, shipped_labels
from llmens.situations.labeller import Labeller, Situation
from llmens.situations.labellers.cluster import fit_cluster
from llmens.situations.labellers.llm import LlmLabeller
from llmens.situations.labellers.rules import RulesLabeller
from llmens.situations.labellers.student import fit_student, held_out_agreement, varied_subset
from llmens.study.situations import stored_situations

MAX_DRAWN = 5_000
"""Labellers are fitted and audited on at most so many moments."""


class FittedLabeller(NamedTuple):
    labeller: Labeller
    source: str
    llm_requests: int = 0
    held_out: Agreement | None = None


class LabellerMaker:
    def __init__(self, plan: LabelPlan, root: Path, env: EnvInfo, sample: Path, defined: Path, llm: Llm | None) -> None:
        self.plan = plan
        self.env = env
        self.root = root
        self._sample = sample
        self._defined = defined
        self._llm = llm
        self.drawn = draw_frames(sample, plan.interval, MAX_DRAWN, self.rng("draw"))

    def rng(self, purpose: str) -> np.random.Generator:
        """A stream for each purpose, so that adding a labeller changes no other."""
        return np.random.default_rng([self.plan.seed, zlib.crc32(purpose.encode())])

    def llm_labeller(self, situations: list[Situation]) -> LlmLabeller:
        assert self._llm
        return LlmLabeller(self._llm, self.env.name, self.plan.description or "", situations)

    def rules(self) -> RulesLabeller | None:
        path = self._defined / "rules.safetensors"
        return RulesLabeller.load(path) if path.exists() else None

    def make(self, name: str, path: Path) -> FittedLabeller:
        """Those that need no LLM to play are saved to `path`."""
        if name == "rules":
            rules = RulesLabeller.load(self._defined / "rules.safetensors")
            rules.save(path)
            source = stored_situations(self._defined, "rules")[1]
            return FittedLabeller(rules, source, llm_requests=int(self.plan.llm_wrote_rules))
        if name == "cluster":
            is_vector = self.env.kind == "vector"
            frames = draw_frames(self._sample, 1, MAX_DRAWN, self.rng("states")) if is_vector else self.drawn
            cluster = fit_cluster(frames.moments, self.env, self.plan.cluster.situations, self.rng(name))
            cluster.save(path)
            return FittedLabeller(cluster, f"k-means on {'observations' if is_vector else 'frame features'}")
        if name == "student":
            taught = self._lesson()
            student = fit_student(taught)
            student.save(path)
            requests = len(taught.moments) if self.plan.student.teacher == "llm" else 0
            return FittedLabeller(student, taught.source, requests, held_out_agreement(taught, self.rng("folds")))
        situations, source = self.llm_situations()
        return FittedLabeller(self.llm_labeller(situations), source)

    def llm_situations(self) -> tuple[list[Situation], str]:
        assert self.plan.llm
        situations, source = stored_situations(self._defined, "llm")
        return situations, f"situations {source}, labelled by {self.plan.llm.model_name}"

    def _lesson(self) -> LabelledFrames:
        settings = self.plan.student
        if settings.teacher == "shipped":
            return shipped_labels(self.env.name)
        if settings.sheet:
            return replace(read_sheet(self.root / settings.sheet), source=f"labels from {settings.sheet}")
        chosen = self.drawn.pick(varied_subset(self.drawn.moments, settings.frames, self.rng("lesson")))
        situations, source = self.llm_situations()
        teacher = self.llm_labeller(situations)
        labels = teacher.label(chosen.moments)
        return LabelledFrames(
            situations=situations,
            moments=chosen.moments,
            labels=[label.situation for label in labels],
            episodes=chosen.episodes,
            source=source,
        )
