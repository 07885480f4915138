from .embed_new_nodes import EmbedNewNodes as EmbedNewNodes
from .fill_missing_features import FillMissingFeatures as FillMissingFeatures
from .subgraph import exact_subgraph as exact_subgraph
