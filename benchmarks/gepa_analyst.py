"""An adapter with which GEPA (pip install gepa) uses Climber's detectors and built-in analyst."""

import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gepa
from gepa.core.adapter import EvaluationBatch
from gepa_peer import Quiet

from climber.analysis import Detectors, lone_cluster
from climber.config import load_config
from climber.domain.case import Case
from climber.domain.run import Run
from climber.evaluation.search.policy import RUNS_SHOWN
from climber.proposals.briefs import Brief
from climber.proposals.builtin import BuiltinAnalyst
from climber.proposals.builtin.requests import called

Files = dict[str, str]
RunCases = Callable[[Files, list[Case]], list[Run]]


class AnalystAdapter:
    """All the files are one component. Each proposal is one edit for each cluster in the minibatch.

    A brief lists no earlier attempts: GEPA keeps or drops a proposal whole, which says nothing of one edit.
    """

    def __init__(self, run: RunCases, repo: Path, scratch: Path, dev_cases: Sequence[Case] = ()) -> None:
        config = load_config(repo)
        self._run, self._scratch, self._dev_cases = run, scratch, list(dev_cases)
        self._detectors, self._ticks = Detectors(config), itertools.count()
        self._analyst = BuiltinAnalyst(quote_requests=config.settings.analyst.quote_requests)

    def optimize(self, start: Files, cases: list[Case], budget: int, seed: int, settings: dict) -> Files:
        """The first `val` cases are the validation set. The other settings are GEPA's own."""
        options = dict(settings)
        val = options.pop("val")
        result = gepa.optimize(
            {"harness": json.dumps(start)},
            trainset=cases[val:],
            valset=cases[:val],
            adapter=self,
            max_metric_calls=budget,
            logger=Quiet(),
            seed=seed,
            **options,
        )
        return json.loads(result.best_candidate["harness"])

    def evaluate(self, batch: list[Case], candidate: Files, capture_traces: bool = False) -> Any:
        runs = self._run(json.loads(candidate["harness"]), batch)
        for run in runs:
            run.run_id = str(next(self._ticks))
        return EvaluationBatch(runs, [run.score for run in runs], runs if capture_traces else None)

    def make_reflective_dataset(self, candidate: Files, batch: Any, names: list[str]) -> Any:
        return {"harness": [{"run": run} for run in batch.trajectories]}

    def propose_new_texts(self, candidate: Files, dataset: Any, names: list[str]) -> Files:
        runs, files = [record["run"] for record in dataset["harness"]], json.loads(candidate["harness"])
        for name, text in files.items():
            (self._scratch / name).write_text(text)
        clusters = defaultdict(list)
        for run in (run for run in runs if run.outcome == "fail"):
            findings = self._detectors.find(run)
            for found in findings:  # A run with several faults is in the brief for each, as in a night.
                if found.weight == max(f.weight for f in findings) and (cluster := lone_cluster([found])):
                    clusters[cluster.id].append((cluster, run, findings))
        for members in clusters.values():
            cluster, failures = members[0][0], [run for _, run, _ in members]
            findings = [f for _, _, found in members for f in found if f.signature in cluster.signatures]
            passes = sorted(
                (run for run in runs if run.score), key=lambda run: cluster.tool not in called(run)
            )
            brief = Brief(
                cluster,
                failures,
                findings,
                passes[:RUNS_SHOWN],
                history=[],
                editable=list(files),
                files=list(files),
                seed=next(self._ticks),
                dev_cases=self._dev_cases,
            )
            self._analyst.propose(brief, self._scratch)
        return {"harness": json.dumps({name: (self._scratch / name).read_text() for name in files})}
