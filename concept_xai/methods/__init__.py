"""The built-in methods by name, each with its module and class in this folder."""

CLASSES = {
    "focused": "focused:Focused",
    "lcbm": "lcbm:LCBM",
    "bi-ice": "bi_ice:BiICE",
    "concept-transformer": "bi_ice:ConceptTransformer",
    "cbm": "cbm:CBM",
    "lf-cbm": "lf_cbm:LabelFreeCBM",
    "labo": "labo:LaBo",
    "vlg-cbm": "vlg_cbm:VLGCBM",
    "pcbm": "pcbm:PCBM",
    "pcbm-h": "pcbm:HybridPCBM",
    "sparse-cbm": "sparse_cbm:SparseCBM",
    "black-box": "black_box:BlackBox",
}
