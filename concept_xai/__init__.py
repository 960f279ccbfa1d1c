"""Concept bottleneck models that point at the right place.

The names in `__all__` are the public interface. The modules are there to be read, in `nbs/`, and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.6.0"
__all__ = [
    "Chat",
    "ConceptMaps",
    "ConceptModel",
    "ConceptOptions",
    "Explainer",
    "Explanation",
    "Geometry",
    "InputError",
    "Judge",
    "analyse_study",
    "audit",
    "check_method",
    "click",
    "compare",
    "cut_sample",
    "explore",
    "fit",
    "generate_concepts",
    "load",
    "load_data",
    "make_study",
    "plot_contributions",
    "plot_heatmap",
    "plot_histogram",
    "plot_lines",
    "plot_maps",
    "plot_patches",
    "plot_top_examples",
    "plot_tsne",
    "register",
    "top_examples",
    "wrap",
]

if TYPE_CHECKING:
    from .auditing.audits import audit
    from .auditing.wrapping import wrap
    from .bottleneck import ConceptModel, ConceptOptions
    from .clicking.widget import click
    from .comparing import compare
    from .contract import check_method
    from .explanation import Explainer, Explanation
    from .fitting import fit
    from .gallery import top_examples
    from .geometry import Geometry
    from .language.chat import Chat
    from .language.concept_sets import generate_concepts
    from .language.judging import Judge
    from .layers import ConceptMaps
    from .loading import load_data
    from .messages import InputError
    from .published.cutting import cut_sample
    from .registry import register
    from .runs import load
    from .study.results import analyse_study
    from .study.survey import make_study
    from .views.charts import plot_contributions, plot_heatmap, plot_histogram, plot_lines, plot_tsne
    from .views.explorer import explore
    from .views.mosaics import plot_maps, plot_patches, plot_top_examples

# Imported on first use, so that `concept-xai --help` does not wait for torch.
_MODULES = {
    "Chat": "language.chat",
    "ConceptMaps": "layers",
    "ConceptModel": "bottleneck",
    "ConceptOptions": "bottleneck",
    "Explainer": "explanation",
    "Explanation": "explanation",
    "Geometry": "geometry",
    "InputError": "messages",
    "Judge": "language.judging",
    "analyse_study": "study.results",
    "audit": "auditing.audits",
    "check_method": "contract",
    "click": "clicking.widget",
    "compare": "comparing",
    "cut_sample": "published.cutting",
    "explore": "views.explorer",
    "fit": "fitting",
    "generate_concepts": "language.concept_sets",
    "load": "runs",
    "load_data": "loading",
    "make_study": "study.survey",
    "plot_contributions": "views.charts",
    "plot_heatmap": "views.charts",
    "plot_histogram": "views.charts",
    "plot_lines": "views.charts",
    "plot_maps": "views.mosaics",
    "plot_patches": "views.mosaics",
    "plot_top_examples": "views.mosaics",
    "plot_tsne": "views.charts",
    "register": "registry",
    "top_examples": "gallery",
    "wrap": "auditing.wrapping",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
