"""The common form of the parts."""

from torch import Tensor, nn


class Part(nn.Module):
    """A module made of the annotated tensors of its class. Those that it is not given are None."""

    learned: tuple[str, ...] = ()

    def __init__(self, **tensors: Tensor | None) -> None:
        super().__init__()
        for name in type(self).__annotations__:
            value = tensors.pop(name, None)
            if name in self.learned:
                self.register_parameter(name, None if value is None else nn.Parameter(value))
            else:
                self.register_buffer(name, value)
        if tensors:
            raise TypeError(f"{type(self).__name__} has no tensor named {', '.join(tensors)}")
