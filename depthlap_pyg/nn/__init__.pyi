from .conv import DepthLapConv as DepthLapConv
from .embedding import DepthLapEmbedding as DepthLapEmbedding
