"""Concept bottleneck models that point at the right place.

The names in `__all__` are the public interface. The modules are there to be read, in `nbs/`, and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"
__all__ = [
    "ConceptMaps",
    "ConceptModel",
    "ConceptOptions",
    "Explainer",
    "Explanation",
    "Geometry",
    "InputError",
    "audit",
    "check_method",
    "compare",
    "fit",
    "load",
    "load_data",
    "register",
    "top_examples",
    "wrap",
]

if TYPE_CHECKING:
    from .auditing.audits import audit
    from .auditing.wrapping import wrap
    from .bottleneck import ConceptModel, ConceptOptions
    from .comparing import compare
    from .contract import check_method
    from .explanation import Explainer, Explanation
    from .fitting import fit
    from .gallery import top_examples
    from .geometry import Geometry
    from .layers import ConceptMaps
    from .loading import load_data
    from .messages import InputError
    from .registry import register
    from .runs import load

# Imported on first use, so that `concept-xai --help` does not wait for torch.
_MODULES = {
    "ConceptMaps": "layers",
    "ConceptModel": "bottleneck",
    "ConceptOptions": "bottleneck",
    "Explainer": "explanation",
    "Explanation": "explanation",
    "Geometry": "geometry",
    "InputError": "messages",
    "audit": "auditing.audits",
    "check_method": "contract",
    "compare": "comparing",
    "fit": "fitting",
    "load": "runs",
    "load_data": "loading",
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
