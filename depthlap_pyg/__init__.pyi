from .errors import BlindFitWarning as BlindFitWarning
from .errors import ConvergenceError as ConvergenceError
from .errors import ConvergenceWarning as ConvergenceWarning
from .errors import DepthLapError as DepthLapError
from .errors import DepthLapWarning as DepthLapWarning
from .errors import InputError as InputError
from .errors import NotFittedError as NotFittedError
from .errors import StorageError as StorageError
from .errors import UnreachedWarning as UnreachedWarning
from .evaluation import Report as Report
from .evaluation import evaluate as evaluate
from .growth.call import grow as grow
from .growth.checkpoints import resize_to as resize_to
from .growth.description import Tables as Tables
from .growth.result import Growth as Growth
from .inference.result import Prediction as Prediction
from .models.depthlap import DepthLap as DepthLap
from .models.embed import embed as embed
from .models.node2vec import node2vec as node2vec
from .models.node2vec_plus import Node2VecPlusPlus as Node2VecPlusPlus
from .nn.conv import DepthLapConv as DepthLapConv
from .nn.embedding import DepthLapEmbedding as DepthLapEmbedding
from .stream import NodeStream as NodeStream
from .transforms.embed_new_nodes import EmbedNewNodes as EmbedNewNodes
from .transforms.fill_missing_features import FillMissingFeatures as FillMissingFeatures
from .transforms.subgraph import exact_subgraph as exact_subgraph

__version__: str
