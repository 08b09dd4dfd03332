"""Few-shot diagnosis of rare skin diseases. For research, not for clinical use."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that `metaderm --help` does not wait for torch and pandas.
_HOMES = {
    "MetadermError": "errors",
    "Sampling": "episodes.sampler",
    "sample_episodes": "episodes.sampler",
    "episode_tensors": "training.episode_tensors",
    "Backbone": "backbones.base",
    "Learner": "learners.base",
    "ModuleLearner": "learners.with_module",
    "ModuleTraining": "learners.with_module",
    "NameLearner": "learners.named",
    "AdaptiveLearner": "learners.adaptive",
    "Recipe": "training.recipe",
    "Task": "learners.task",
    "FewShotModel": "learners.few_shot",
    "Model": "models.model",
    "Run": "results.run",
    "results_frame": "results.records",
    "bench": "runs.bench",
    "Record": "results.record",
    "read_record": "results.record",
    "Classifier": "predict",
    "save_predictions": "reports.prediction_files",
    "format_contents": "reports.classifier_contents",
    "format_results": "reports.results",
    "score_predictions": "runs.external",
    "make_leaderboard": "leaderboard.leaderboard",
    "format_leaderboard": "reports.leaderboard",
    "save_charts": "reports.leaderboard",
    "reproduce_paper": "reproduce.paper",
    "reproduce_record": "reproduce.rerun",
    "Study": "results.study",
    "read_study": "results.study",
    "format_study": "reports.tables",
    "train_taxonomy": "studies.taxonomy.train",
    "train_checklist": "studies.checklist.train",
    "train_segmenter": "audits.skin_tone.train_segmenter",
    "audit_breakdown": "audits.breakdown.audit",
    "audit_skin_tone": "audits.skin_tone.audit",
    "audit_robustness": "audits.robustness.audit",
    "audit_ood": "audits.ood.audit",
    "explain": "audits.explain.explain",
    "save_pictures": "reports.saliency",
    "Dataset": "data.torch_dataset",
    "load_dataset": "data.torch_dataset",
    "fetch_dataset": "data.fetch",
    "check_dataset": "audits.data_check",
    "find_duplicates": "duplicates",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'metaderm' has no attribute {name!r}")
    return getattr(import_module(f"metaderm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
